from whyfast._base.typing import Booleans, Floats, Integers

def rank(
    values: Floats, errors: Floats, count: int, sign: int
) -> tuple[Integers, Floats, Floats, Booleans]: ...
