"""How a method joins the contract suite: a module in `cases/` that lists its `CASES`."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Case:
    """One way to call a public function.

    Attributes:
        function: The public function.
        run: Calls it as `run(model, X, background, **options)`, on a binary classifier of
            `tests.contract.world`. The options are `threads`, `progress` and, if random, `seed`.
        numbers: The result as an array. A local method has a row of it for each row of X.
        local: Whether it explains each row of X on its own.
        random: Whether it takes a seed, and another seed gives other numbers.
        variant: What tells it from other cases of the same function.
        long_rows: A number of rows of X that keeps it busy for seconds on a large forest.
    """

    function: Callable
    run: Callable
    numbers: Callable
    local: bool
    random: bool = False
    variant: str = ""
    long_rows: int = 200_000

    def __str__(self):
        return f"{self.function.__name__}-{self.variant}".rstrip("-")


def all_cases():
    files = sorted((Path(__file__).parent / "cases").glob("*.py"))
    modules = [importlib.import_module(f"tests.contract.cases.{file.stem}") for file in files]
    return [case for module in modules for case in module.CASES]
