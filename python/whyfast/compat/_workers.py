"""Passing the redirection on to worker processes that start a fresh interpreter.

A worker's parent pickles some data for it. Among them goes a value that installs the drop-ins when
it is unpickled. Other subprocesses inherit nothing.
"""

import multiprocessing.spawn
from collections.abc import Callable
from typing import Any

_KEY = "whyfast.compat"
_get_preparation_data = multiprocessing.spawn.get_preparation_data


class _Installation:
    def __init__(self, install: Callable[..., None], libraries: tuple[str, ...]) -> None:
        self._call = install, libraries

    def __reduce__(self) -> tuple[Any, ...]:
        return _install_in_worker, self._call


def pass_on(install: Callable[..., None], libraries: tuple[str, ...]) -> None:
    """Have workers that start from now on call `install(*libraries)`, if there are any."""
    spawn: Any = multiprocessing.spawn
    process: Any = multiprocessing.current_process()
    if not libraries:
        process._config.pop(_KEY, None)
        spawn.get_preparation_data = _get_preparation_data
        return
    extra = {_KEY: _Installation(install, libraries)}
    # Each new `Process` copies these settings, which is early enough for joblib's workers.
    process._config |= extra
    # multiprocessing's workers import the program before they read their `Process`.
    spawn.get_preparation_data = lambda name: _get_preparation_data(name) | extra


def _install_in_worker(install: Callable[..., None], libraries: tuple[str, ...]) -> _Installation:
    install(*libraries)
    return _Installation(install, libraries)
