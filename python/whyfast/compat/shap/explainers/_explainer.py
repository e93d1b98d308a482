"""`Explainer`, which becomes the explainer that suits its model and masker."""

import inspect
from collections.abc import Callable
from typing import IO, Any, Self, cast

import numpy as np

from whyfast._base.validation import format_list
from whyfast._tables.containers import unpack
from whyfast.compat._unsupported import UnsupportedError
from whyfast.compat.shap import _serializable, links, maskers, models
from whyfast.compat.shap._explanation import Explanation as Explanation
from whyfast.compat.shap._original import original_explainer
from whyfast.compat.shap.utils._exceptions import InvalidAlgorithmError, InvalidModelError
from whyfast.compat.shap.utils._general import safe_isinstance
from whyfast.compat.shap.utils._legacy import DenseData
from whyfast.errors import InputError, InputTypeError

_ALGORITHMS = ("auto", "exact", "permutation", "partition", "tree", "linear", "additive")
_MAX_EXACT_FEATURES, _MAX_EXACT_CLUSTERED = 10, 32


class Explainer:
    """The explainer for a model: tree, linear, exact, permutation or partition, as shap chooses.

    Args:
        model: Anything that `whyfast.shapley` takes, or a Hugging Face classification pipeline.
        masker: A background table, a masker, a tokenizer, or a function `(mask, x) -> rows`.
        link: The scale on which the values add up.
        algorithm: The explainer, by name.
        output_names: The names of the model's outputs.
        feature_names: The names of an array's columns.
        linearize_link: Whether the link applies to each background row's output, reweighted.
        seed: The seed of sampled masks; 0 by default.
    """

    _given: tuple[type[Any], tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Keep the arguments, from which `save` and `load` work."""
        if (original := original_explainer(cls, args, kwargs)) is not None:
            return cast(Self, original)
        self = super().__new__(cls)
        if args or kwargs:
            self._given = cls, args, kwargs
        return self

    def __init__(
        self,
        model: Any,
        masker: Any = None,
        link: Callable[[Any], Any] = links.identity,
        algorithm: str = "auto",
        output_names: Any = None,
        feature_names: Any = None,
        linearize_link: bool = True,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        if not callable(link):
            raise InputTypeError("link must be a function, such as shap.links.logit.")
        if safe_isinstance(model, "transformers.pipelines.Pipeline"):
            model = models.TransformersPipeline(model)
        if masker is None and isinstance(model, models.TransformersPipeline):
            masker = model.inner_model.tokenizer
        if hasattr(model, "can_generate") and model.can_generate():
            raise UnsupportedError("Models that generate text are not covered. Pass a function.")
        self.model, self.masker = model, as_masker(masker, clustered=algorithm == "partition")
        self.link, self.linearize_link, self.seed = link, linearize_link, seed
        self.output_names, self.feature_names = output_names, feature_names
        if type(self) is Explainer:
            self._become(algorithm, kwargs)
        elif kwargs:
            raise InputTypeError(f"{type(self).__name__} has no option {format_list(kwargs)}.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Explain some inputs."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__.")

    @staticmethod
    def supports_model_with_masker(model: Any, masker: Any) -> bool:
        """Whether `Explainer` may choose this explainer for its structure."""
        return False

    def save(
        self, out_file: IO[bytes], model_saver: Any = ".save", masker_saver: Any = ".save"
    ) -> None:
        """Write its constructor's arguments. A saver is a function `(object, file)`; None skips."""
        kind, args, kwargs = self._given
        names = [*inspect.signature(kind.__init__).parameters][1:]
        arguments = dict(zip(names, args, strict=False)) | kwargs
        components = {x: arguments.pop(x) for x in ("model", "masker", "data") if x in arguments}
        savers = {name: model_saver if name == "model" else masker_saver for name in components}
        arguments |= {
            name: components[name] for name, saver in savers.items() if isinstance(saver, str)
        }
        saved_separately = [name for name in components if name not in arguments]
        _serializable.write(out_file, (kind, arguments, saved_separately))
        for name, saver in savers.items():
            if callable(saver):
                saver(components[name], out_file)

    @classmethod
    def load(
        cls,
        in_file: IO[bytes],
        model_loader: Any = None,
        masker_loader: Any = None,
        instantiate: bool = True,
    ) -> Any:
        """Read what `save` wrote. A loader is a function of the file, for what a saver wrote.

        Without `instantiate`, return the constructor's arguments.
        """
        kind, arguments, saved_separately = _serializable.read(in_file, tuple)
        for name in saved_separately:
            loader = model_loader if name == "model" else masker_loader
            if not callable(loader):
                raise InputError(f"The {name} was not saved with the explainer. Pass its loader.")
            arguments[name] = loader(in_file)
        return kind(**arguments) if instantiate else arguments

    def _become(self, algorithm: str, options: dict[str, Any]) -> None:
        from whyfast.compat.shap import explainers

        if algorithm not in _ALGORITHMS:
            raise InvalidAlgorithmError(
                f"algorithm is {algorithm!r}; use one of {format_list(_ALGORITHMS)}."
            )
        model, masker = self.model, self.masker
        kept = {"output_names": self.output_names, "seed": self.seed}
        shared = {name: getattr(self, name) for name in ("link", "linearize_link", "feature_names")}

        def initialize(name: str) -> None:
            self.__class__ = getattr(explainers, name.title())
            type(self).__init__(self, model, masker, **shared, **options)

        chosen = _choose_algorithm(model, masker) if algorithm == "auto" else algorithm
        try:
            initialize(chosen)
        except InvalidModelError:
            if (algorithm, chosen) != ("auto", "linear"):
                raise
            # Its coefficients do not give its predictions.
            initialize("permutation")
        vars(self).update(kept, _is_chosen=algorithm != "auto")


def as_masker(masker: Any, *, clustered: bool = False) -> Any:
    """Convert a table, a tokenizer or a list of maskers to a masker."""
    if masker is None or isinstance(masker, maskers.Masker):
        return masker
    if safe_isinstance(masker, "transformers.tokenization_utils_base.PreTrainedTokenizerBase"):
        return maskers.Text(masker)
    if callable(masker):
        return masker
    if isinstance(masker, list | tuple) and all(map(callable, masker)):
        return maskers.Composite(*masker)
    if isinstance(masker, DenseData):
        raise InputTypeError("Only KernelExplainer takes weighted rows. Pass their `.data`.")
    masker = unpack(masker, "masker")
    table = np.atleast_2d(masker) if np.ndim(masker) == 1 else masker
    return maskers.Partition(table) if clustered else maskers.Independent(table)


def _choose_algorithm(model: Any, masker: Any) -> str:
    from whyfast.compat.shap.explainers import Linear, Tree

    if Linear.supports_model_with_masker(model, masker):
        return "linear"
    if Tree.supports_model_with_masker(model, masker):
        return "tree"
    if not callable(model):
        if type(masker) in (maskers.Independent, maskers.Partition):
            return "permutation"
        raise InputTypeError(
            f"A {type(model).__name__} is not callable, nor readable with this masker. Pass a "
            "background table as masker, or a function such as model.predict."
        )
    if isinstance(masker, maskers.Independent | maskers.Partition):
        max_exact = _MAX_EXACT_FEATURES if masker.clustering is None else _MAX_EXACT_CLUSTERED
        return "exact" if masker.shape[1] <= max_exact else "permutation"
    is_text_or_image = getattr(masker, "text_data", False) or getattr(masker, "image_data", False)
    return "partition" if is_text_or_image and "clustering" in dir(masker) else "permutation"
