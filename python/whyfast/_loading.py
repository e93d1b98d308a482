"""`load`: a `.whyfast` file, Parquet results, a batch job's folder, or a trusted pickle."""

import gzip
import os
from pathlib import Path
from typing import Any

from whyfast._migration import released_modules
from whyfast._saved.container import is_saved_file
from whyfast.errors import InputError

_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib", ".sav", ".bz2", ".xz", ".z")


def load(path: str | os.PathLike[str], *, trust_pickle: bool = False) -> Any:
    """Read what `save` or `to_parquet` wrote, the folder of a finished batch job, or a pickle.

    A batch job does not store the explained rows, so their values read as "not stored".

    Args:
        path: The file or the folder.
        trust_pickle: Allow a pickle or joblib file, which runs code when it is loaded. One that
            an earlier release of whyfast wrote is brought up to date.
    """
    path = Path(path)
    if path.is_file() and not is_saved_file(path) and is_pickle(path):
        if not trust_pickle:
            raise InputError(
                f"{path} is a pickle, which runs code when it is loaded. If you trust its source, "
                "pass trust_pickle=True."
            )
        return load_pickle(path)
    if is_saved_file(path):
        from whyfast._saved.loading import load_saved

        return load_saved(path)
    from whyfast._storage import read_result

    return read_result(path)


def is_pickle(path: Path) -> bool:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        return path.suffix.lower() in _PICKLE_SUFFIXES or file.read(1) == b"\x80"


def load_pickle(path: Path) -> Any:
    """Load a pickle or joblib file of this or an earlier release."""
    import joblib

    with released_modules():
        return joblib.load(path)
