"""The command line's commands. Each takes options that are still text and returns its message."""

import math
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import whyfast as wf
from whyfast._base.atomic import atomic_write
from whyfast._batch.csv_file import CsvOptions
from whyfast._batch.inputs import open_data, read_inputs
from whyfast._batch.model_loading import LoadedModel, load_model
from whyfast._conversion.names import find_columns, fitted_names
from whyfast._conversion.raw import BadValue
from whyfast._models import get_classes
from whyfast._storage import build_table, library_versions, result_metadata, write_atomically
from whyfast.errors import InputError, OutputError


def explain(model: tuple[str, ...], data: Path, trust_pickle: bool, **options: Any) -> str:
    loaded = load_mean(model, trust_pickle)
    directions = {name: way for way in ("increase", "decrease") for name in options.pop(way, ())}
    options |= {"directions": directions} if directions else {}
    return repr(wf.explain_files(loaded, data, **parse_targets(loaded.model, options)))


def importance(out: Path | None = None, overwrite: bool = False, **options: Any) -> str:
    check_output(out, (".parquet", ".png"), overwrite)
    model, X, y, options, notes = _load_inputs(**options)
    return save(wf.permutation_importance(model, X, y, **options), out) + notes


def effects(method: str, out: Path | None = None, overwrite: bool = False, **options: Any) -> str:
    check_output(out, (".parquet", ".png"), overwrite)
    model, X, _, options, notes = _load_inputs(**options)
    if "features" in options:
        positions = find_columns(options["features"], list(X), "The model")
        options["features"] = list(X.columns[positions])
    function = wf.ale if method == "ale" else wf.partial_dependence
    return save(function(model, X, **options), out) + notes


def report(out: Path, overwrite: bool = False, reference: Path | None = None, **given: Any) -> str:
    check_output(out, (".html", ".htm"), overwrite)
    model, X, y, options, notes = _load_inputs(**given)
    if "orders" in options:
        options["orders"] = {x: _levels(X, x, texts) for x, texts in options["orders"].items()}
    if reference is not None:
        earlier = _read_reference(model, reference, given)
        options |= {"reference": earlier.X, "reference_y": earlier.y}
        options["reference_weight"] = earlier.options.get("sample_weight")
        options["reference_offset"] = earlier.options.get("offset")
        notes += earlier.notes.replace("\n", "\nReference: ")
    wf.report(model, X, y, **options).save(out)
    return f"Wrote {out}.{notes}"


def explore(out: Path, overwrite: bool = False, **options: Any) -> str:
    check_output(out, (".html", ".htm"), overwrite)
    model, X, y, options, notes = _load_inputs(**options)
    explorer = wf.explore(model, X, y, **options)
    return f"Wrote {explorer.save(out)}, with {len(explorer.rows):,} of {len(X):,} rows.{notes}"


class _LoadedInputs(NamedTuple):
    """The model, all rows, their labels, the remaining options, and notes on the input."""

    model: Any
    X: Any
    y: Any
    options: dict[str, Any]
    notes: str


def _load_inputs(model: tuple[str, ...], trust_pickle: bool, **options: Any) -> _LoadedInputs:
    csv_options = pop_csv_options(options)
    loaded = load_mean(model, trust_pickle).model
    return _read_rows(loaded, csv_options=csv_options, **options)


def _levels(X: Any, column: str, texts: Sequence[str]) -> list[Any]:
    """Return the levels of a column that are written so, which may be numbers."""
    by_text = {str(level): level for level in X[column].unique()} if column in X else {}
    return [by_text.get(text, text) for text in texts]


def _read_reference(model: Any, path: Path, given: dict[str, Any]) -> _LoadedInputs:
    """Read a file like the data. It need not have the outcomes, segments or ignored columns."""
    csv_options = pop_csv_options(dict(given))
    header = open_data(model, path, (), csv_options).files[0].header
    options: dict[str, Any] = {x: given[x] for x in ("sample_weight", "offset") if x in given}
    if given.get("y") in header:
        options["y"] = given["y"]
    others = [*given.get("ignore", ()), *given.get("segments", ())]
    ignore = [name for name in others if name in header and name not in (fitted_names(model) or ())]
    return _read_rows(model, path, csv_options, ignore, **options)


def _read_rows(
    loaded: Any, data: Path, csv_options: CsvOptions, ignore: Sequence[str] = (), **options: Any
) -> _LoadedInputs:
    ids = [options["ids"]] if "ids" in options else []
    source = open_data(loaded, data, [*dict.fromkeys([*ids, *ignore])], csv_options)
    _, schema, _, notes = read_inputs(loaded, source, None, csv_options, options)
    _, kept, table = source.read_all(schema)
    options |= {"ids": kept.column(0).to_pylist()} if ids else {}
    try:
        options |= schema.arrays(table)
    except BadValue as bad:
        raise source.locate(bad, 0) from None
    X, y = schema.frame(table), options.pop("y", None)
    lines = "".join(f"\n{line}" for line in notes.lines())
    return _LoadedInputs(loaded, X, y, parse_targets(loaded, options), lines)


def load_mean(names: Sequence[str], trust_pickle: bool) -> LoadedModel:
    """Load the model of a command. Several names stand for the mean of their models."""
    return load_model(names if len(names) > 1 else names[0], trust_pickle=trust_pickle)


def pop_csv_options(options: dict[str, Any]) -> CsvOptions:
    given = [field.name for field in fields(CsvOptions) if field.name in options]
    return CsvOptions(**{name: options.pop(name) for name in given})


def parse_targets(model: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Parse the options that name a class, an output's position or a range."""
    classes = {str(label): label for label in get_classes(model)}

    def parse(text: str) -> Any:
        if text in classes:
            return classes[text]
        low, is_range, high = text.partition(":")
        try:
            return (float(low or -math.inf), float(high or math.inf)) if is_range else int(text)
        except ValueError:
            return text

    if "class_names" in options:
        options["class_names"] = {parse(key): name for key, name in options["class_names"].items()}
    given = options.keys() & {"target", "desired"}
    return options | {name: parse(options[name]) for name in given}


def check_output(
    out: Path | None, suffixes: Sequence[str], overwrite: bool, option: str = "--out"
) -> None:
    if out is None:
        return
    if out.suffix.lower() not in suffixes:
        raise InputError(f"{option} must end in {' or '.join(suffixes)}, not {out.name}.")
    if out.exists() and not overwrite:
        raise OutputError(f"{out} exists. Choose another name, or pass --overwrite.")
    out.parent.mkdir(parents=True, exist_ok=True)


def save(result: Any, out: Path | None) -> str:
    if out is None:
        return repr(result)
    if out.suffix.lower() == ".png":
        with atomic_write(out) as file:
            np.ravel(result.plot())[0].figure.savefig(file, format="png", dpi=150)
    else:
        metadata = result_metadata(result)
        metadata |= {"kind": type(result).__name__, "versions": library_versions()}
        write_atomically(out, build_table(list(result.to_frame().items()), metadata))
    return f"{result!r}\nWrote {out}."
