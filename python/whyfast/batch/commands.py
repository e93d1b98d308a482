"""What each command does, from options that are still text. Each returns what to print."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import whyfast as wf
from whyfast.batch.inputs import matched
from whyfast.batch.loading import load_model
from whyfast.batch.source import Source
from whyfast.batch.text import BadValue, converted
from whyfast.errors import InputError, OutputError
from whyfast.models import classes_of
from whyfast.storage import assembled, labels_of, versions, write_atomically


def explain(model: str, data: Path, trust_pickle: bool, **options: Any) -> str:
    """Run a batch job."""
    loaded = load_model(model, trust_pickle=trust_pickle)
    return repr(wf.explain_files(loaded, data, **_with_classes(loaded.model, options)))


def importance(out: Path | None = None, overwrite: bool = False, **options: Any) -> str:
    """Rank the features."""
    _check_output(out, (".parquet", ".png"), overwrite)
    model, X, y, options = _read(**options)
    return _saved(wf.permutation_importance(model, X, y, **options), out)


def effects(method: str, out: Path | None = None, overwrite: bool = False, **options: Any) -> str:
    """Compute the features' effects."""
    _check_output(out, (".parquet", ".png"), overwrite)
    model, X, _, options = _read(**options)
    if "features" in options:
        options["features"] = list(X.columns[matched(options["features"], list(X), "The model")])
    return _saved((wf.ale if method == "ale" else wf.partial_dependence)(model, X, **options), out)


def report(out: Path, overwrite: bool = False, **options: Any) -> str:
    """Write a report."""
    _check_output(out, (".html", ".htm"), overwrite)
    model, X, y, options = _read(**options)
    wf.report(model, X, y, **options).save(out)
    return f"Wrote {out}."


def _read(
    model: str,
    data: Path,
    trust_pickle: bool,
    label: str | None = None,
    ignore: Sequence[str] = (),
    **options: Any,
) -> tuple[Any, Any, Any, dict[str, Any]]:
    """The model, all rows, their outcomes, and the options that are left."""
    loaded, _ = load_model(model, trust_pickle=trust_pickle)
    source = Source(data, loaded, [*([label] if label else []), *ignore])
    _, kept, features = source.whole()
    y = None
    if label:
        classes = classes_of(loaded)
        dtype = pa.array(classes).type if classes else pa.float64()
        try:
            cells = converted(kept[0], label, dtype, classes, source.files[0].spelling)
            if cells.null_count:
                raise BadValue(cells.is_null().index(True).as_py(), label, "the outcome is missing")
        except BadValue as bad:
            raise source.blame(bad, 0) from None
        y = cells.to_numpy()
    return loaded, source.inputs.frame(features.columns), y, _with_classes(loaded, options)


def _with_classes(model: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The options, with the text for a class or a range replaced by what it stands for."""
    classes = {str(label): label for label in classes_of(model)}

    def meaning(text: str) -> Any:
        if text in classes:
            return classes[text]
        low, is_range, high = text.partition(":")
        try:
            return (float(low or -math.inf), float(high or math.inf)) if is_range else int(text)
        except ValueError:
            return text

    return options | {
        name: meaning(options[name]) for name in ("target", "desired") if name in options
    }


def _check_output(out: Path | None, suffixes: Sequence[str], overwrite: bool) -> None:
    if out is None:
        return
    if out.suffix.lower() not in suffixes:
        raise InputError(f"--out must end in {' or '.join(suffixes)}, not {out.name}.")
    if out.exists() and not overwrite:
        raise OutputError(f"{out} exists. Choose another name, or pass --overwrite.")
    out.parent.mkdir(parents=True, exist_ok=True)


def _saved(result: Any, out: Path | None) -> str:
    if out is None:
        return repr(result)
    if out.suffix.lower() == ".png":
        np.ravel(result.plot())[0].figure.savefig(out, dpi=150)
    else:
        facts = labels_of(result) | {"kind": type(result).__name__, "versions": versions()}
        write_atomically(out, assembled(list(result.to_frame().items()), facts))
    return f"{result!r}\nWrote {out}."
