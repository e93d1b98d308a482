"""The model's own predictions: written beside explanations, and hashed to recognise it."""

import hashlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats, Integers
from whyfast._models import adapt, read_rows
from whyfast._results.attribution import Attribution

_PROBED_ROWS = 512
"""The rows of each part whose predictions identify the model when a job resumes."""


@contextmanager
def ignoring_name_warnings() -> Iterator[None]:
    """Silence the warning of a model fitted without names. The job's summary reports that."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X has feature names")
        yield


def predict(model: Any, frame: Any, target: Any = None, offset: Any = None) -> Floats:
    """Return the model's own probabilities or predictions for a frame, (n, k)."""
    if not len(frame):
        return np.empty((0, 1))
    table, job = read_rows(model, frame, offset=offset), _core.Job(1)
    with ignoring_name_warnings():
        adapted = adapt(model, [table], job, target=target, native=False)
        return adapted.predict(table, job)


def probe_indices(rows: int) -> Integers:
    return np.unique(np.linspace(0, rows - 1, min(rows, _PROBED_ROWS)).astype(np.intp))


def fingerprint(predictions: Floats) -> str:
    """Hash predictions in float32, so that the order of a sum does not matter."""
    return hashlib.sha256(predictions.astype(np.float32).tobytes()).hexdigest()


class LinkedPredictions:
    """For explanations of a margin, the model's probability or prediction after its link.

    Args:
        model: The model.
        frame: Some rows.
        target: The class or output that is explained, if only one is.
        offset: The rows' offsets, if any.
    """

    def __init__(self, model: Any, frame: Any, target: Any, offset: Any) -> None:
        self._model, self._target = model, target
        table = read_rows(model, frame, offset=offset)
        self._adapted = adapt(model, [table], _core.Job(1), target=target)

    def columns(self, result: Attribution, frame: Any, probed: Floats) -> list[tuple[str, Any]]:
        """Return the `model_*` columns, given the model's predictions at `probe_indices`."""
        scale, names = self._adapted.output, self._adapted.output_names
        if result.output != "raw" or scale == "raw":
            return []
        values = np.empty((0, len(names))) if not len(frame) else self._apply_link(result, probed)
        if values is None:
            values = predict(self._model, frame, self._target, result.offset)
        suffixes = [f"_{name}" for name in names] if len(names) > 1 else [""]
        return [(f"model_{scale}{suffix}", values[:, i]) for i, suffix in enumerate(suffixes)]

    def _apply_link(self, result: Attribution, probed: Floats) -> Floats | None:
        """Apply the link to the margins, which saves a second pass over the trees.

        None if that is not what the model gives, as for one class's margin under a softmax.
        """
        native = self._adapted.native_model
        if native is None or (link := native.output_links.links.get(self._adapted.output)) is None:
            return None
        values = np.array(result.predictions, order="C").reshape(len(result.table), -1)
        link.apply(values)
        sample = values[probe_indices(len(values))]
        matches = sample.shape == probed.shape and np.allclose(sample, probed, 1e-4)
        return values if matches else None
