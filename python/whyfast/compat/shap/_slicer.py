"""Stands for the slicer package, where it is not installed, so that shap's pickles load."""


class Slicer:
    """Takes the attributes that a pickle gives it."""


Alias = AliasLookup = Obj = Slicer
__path__: list[str] = []
