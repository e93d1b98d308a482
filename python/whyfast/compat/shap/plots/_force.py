"""Force plots, as self-contained HTML or on matplotlib. They need no JavaScript."""

import datetime as dt
import os
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import is_color_like, to_hex

from whyfast import plot
from whyfast._base.atomic import atomic_write
from whyfast._base.typing import Floats
from whyfast._base.validation import check_choice
from whyfast._results.result import format_count
from whyfast._tables.column import is_missing
from whyfast.compat.shap._explanation import Explanation, from_original
from whyfast.compat.shap.plots._figure import new_axes, show_or_return
from whyfast.compat.shap.plots._force_svg import Stack, row_svg, stack_svg
from whyfast.compat.shap.plots._results import (
    check_data_shape,
    data_and_names,
    name_features,
    to_attribution,
)
from whyfast.compat.shap.plots._style import get_style
from whyfast.compat.shap.utils._general import is_sparse
from whyfast.errors import InputError, InputTypeError
from whyfast.plot._colors import OTHER, PALETTE
from whyfast.plot._format import truncate
from whyfast.plot._row_order import by_similarity, evenly_spaced

_MAX_FEATURES, _STACKED_FEATURES, _MAX_COLUMNS, _SIZE = 10, 7, 300, (10, 3)
_COLOR_PAIRS = {
    "GnPR": ("seagreen", "purple"),
    "CyPU": ("darkcyan", "rebeccapurple"),
    "PkYg": ("hotpink", "yellowgreen"),
    "DrDb": ("darkred", "darkblue"),
    "LpLb": ("lightpink", "lightskyblue"),
    "YlDp": ("goldenrod", "deeppink"),
    "OrId": ("orange", "indigo"),
}


@dataclass(eq=False, repr=False)
class BaseVisualizer:
    """A force plot that notebooks display. It is drawn on demand.

    Attributes:
        values: The SHAP values, (n, p).
        bases: The base values: one, or (n,).
        cells: The features' values, (n, p), or None.
        names: The features' names.
        output: The output's name, if it has one.
        link: "identity" or "logit".
        plot_cmap: The colours, as they were given.
    """

    values: Floats
    bases: Floats
    cells: Any
    names: list[str]
    output: str | None
    link: Any
    plot_cmap: Any

    def html(self) -> str:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return self.html()

    def matplotlib(self, figsize: Any = _SIZE, show: bool = True, text_rotation: float = 0) -> Any:
        """Draw it on a new figure, which is returned unless it is shown."""
        explanation = Explanation(self.values, self.bases, self.cells, feature_names=self.names)
        explanation.output_names = self.output
        ax = new_axes(None, figsize)
        plot.force(to_attribution(explanation), link=self.link, ax=ax, **self._options())
        for text in ax.texts if text_rotation else ():
            if text.get_verticalalignment() == "top" and text.get_gid() is None:
                text.set_rotation(text_rotation)
        return show_or_return(ax.figure, show)

    def _options(self) -> dict[str, Any]:
        raise NotImplementedError

    def _shared_data(self) -> dict[str, Any]:
        names = {"outNames": [self.output or "f(x)"], "featureNames": self.names}
        return names | {
            "baseValue": float(self.bases[0]),
            "link": self.link,
            "plot_cmap": self.plot_cmap,
        }

    def _row_data(self, row: int) -> dict[str, Any]:
        values = self.values[row].tolist()
        cells = [""] * len(values) if self.cells is None else self.cells[row].tolist()
        features = {i: {"effect": x, "value": cells[i]} for i, x in enumerate(values) if x}
        return {
            "outValue": float(self.bases[row % len(self.bases)]) + sum(values),
            "features": features,
        }


@dataclass(eq=False, repr=False)
class AdditiveForceVisualizer(BaseVisualizer):
    """The force plot of one row. Features below a fraction of all forces are summed by sign."""

    threshold: float

    @cached_property
    def data(self) -> dict[str, Any]:
        """The plot's numbers, as shap passes them to its script."""
        return self._shared_data() | self._row_data(0)

    def html(self, label_margin: int = 20) -> str:
        """Return the plot. The browser lays out its labels, so they need no margin."""
        ranked, count = self._ranking()
        values = self.values[0, ranked].tolist()
        forces = [*zip(map(self._label, ranked[:count].tolist()), values, strict=False)]
        for rest in [x for x in values[count:] if x > 0], [x for x in values[count:] if x < 0]:
            label = format_count(len(rest), "other feature")
            if len(rest) == 1:
                label = self._label(ranked[values.index(rest[0], count)])
            forces.append((label, sum(rest)))
        output, signs = self.output or "prediction", _hex_signs(self.plot_cmap)
        return row_svg(forces, float(self.bases[0]), output, self.link == "logit", signs)

    def _ranking(self) -> tuple[Any, int]:
        """Return the features from the strongest, and how many of them to name."""
        sizes = np.abs(self.values[0])
        count = np.count_nonzero(sizes >= self.threshold * sizes.sum())
        return (-sizes).argsort(kind="stable"), min(max(int(count), 1), _MAX_FEATURES)

    def _label(self, feature: int) -> str:
        name = self.names[feature]
        cell = "" if self.cells is None else self.cells[0, feature]
        if is_missing(cell):
            cell = "missing"
        elif isinstance(cell, float | np.floating):
            number = float(cell)
            cell = f"{number:.0f}" if 1000 <= abs(number) < 1e15 else f"{number:.4g}"
        return f"{name} = {text}" if (text := str(cell)) else name

    def _options(self) -> dict[str, Any]:
        return {"colors": verify_valid_cmap(self.plot_cmap), "max_features": self._ranking()[1]}


@dataclass(eq=False, repr=False)
class AdditiveForceArrayVisualizer(BaseVisualizer):
    """The stacked force plot of many rows: in the order of their keys, or similar ones together."""

    keys: list[Any] | None
    time_format: str | None

    @cached_property
    def data(self) -> dict[str, Any]:
        """The plot's numbers, as shap passes them to its script."""
        positions = (by_similarity(self.values).argsort() + 1).tolist()
        rows = [self._row_data(i) | {"simIndex": position} for i, position in enumerate(positions)]
        keys = {"ordering_keys": self.keys, "ordering_keys_time_format": self.time_format}
        return self._shared_data() | keys | {"explanations": rows}

    def html(self) -> str:
        ranked = np.argsort(-np.abs(self.values).sum(axis=0), kind="stable")
        count = len(ranked) if len(ranked) <= _STACKED_FEATURES + 1 else _STACKED_FEATURES
        rows = self._row_order(ranked[:count])
        edges = np.linspace(0, len(rows), min(len(rows), _MAX_COLUMNS) + 1).round().astype(np.intp)
        sizes = np.diff(edges)
        values, starts = self.values[rows][:, ranked], range(min(count + 1, len(ranked)))
        raising, lowering = (
            np.add.reduceat(np.add.reduceat(part, starts, axis=1), edges[:-1]).T / sizes
            for part in (np.maximum(values, 0), np.minimum(values, 0))
        )
        bases = np.add.reduceat(np.resize(self.bases, len(rows))[rows], edges[:-1]) / sizes
        fills = PALETTE if self.plot_cmap == "RdBu" else _hex_signs(self.plot_cmap) * count
        layers = [(self.names[i], x, x) for i, x in zip(ranked[:count], fills, strict=False)]
        if others := len(ranked) - count:
            layers.append((format_count(others, "other feature"), OTHER, OTHER))
        ticks, notes = [], ["what raises the output is above the base value, what lowers it below"]
        if self.keys is None:
            notes.append(f"{format_count(len(rows), 'row')}, similar ones together")
        else:
            positions = evenly_spaced(len(rows), 6).tolist()
            ticks = [((i + 0.5) / len(rows), truncate(self.keys[rows[i]], 20)) for i in positions]
        if sizes.max() > 1:
            notes.append(f"means of up to {sizes.max():,} neighbouring rows")
        stack = Stack(layers, raising, lowering, bases, ticks, "; ".join(notes))
        return stack_svg(stack, self.output or "prediction", self.link == "logit")

    def _row_order(self, features: Any) -> Any:
        if self.keys is None:
            return by_similarity(self.values[:, features])
        if self.time_format is None:
            return np.argsort(self.keys, kind="stable")
        moments: Any = [dt.datetime.strptime(str(key), self.time_format) for key in self.keys]
        return np.argsort(moments, kind="stable")

    def _options(self) -> dict[str, Any]:
        colors = None if self.plot_cmap == "RdBu" else verify_valid_cmap(self.plot_cmap)
        rows = self._row_order(slice(None))
        return {"colors": colors, "max_features": _STACKED_FEATURES, "row_order": rows}


def force(
    base_value: Any,
    shap_values: Any = None,
    features: Any = None,
    feature_names: Any = None,
    out_names: Any = None,
    link: Any = "identity",
    plot_cmap: Any = "RdBu",
    matplotlib: bool = False,
    show: bool = True,
    figsize: Any = _SIZE,
    ordering_keys: Any = None,
    ordering_keys_time_format: str | None = None,
    text_rotation: float = 0,
    contribution_threshold: float = 0.05,
) -> Any:
    """Draw a force plot of one row or many, from an `Explanation` or a base value and values."""
    cells, names = data_and_names(features, feature_names)
    output = None if out_names is None else str(np.ravel(out_names)[0])
    if isinstance(given := from_original(base_value), Explanation):
        if given.layout.output is not None and given.shape[-1] == 1:
            given = given[..., 0]
        if given.layout.output is not None:
            raise InputTypeError("A force plot shows one output. Choose it: values[..., 0].")
        base_value, shap_values = (
            0.0 if given.base_values is None else given.base_values,
            given.values,
        )
        if cells is None:
            cells = given.data if given.display_data is None else given.display_data
        names = given.feature_names if names is None else names
        output = output or (given.output_names if isinstance(given.output_names, str) else None)
        if given.layout.feature is None:
            shap_values = np.reshape(shap_values, (-1, 1))
    values = np.array(getattr(shap_values, "values", shap_values), float, ndmin=2)
    bases = np.array(base_value, float).ravel()
    if shap_values is None or values.ndim > 2 or len(bases) not in (1, len(values)):
        raise InputTypeError(
            "Pass an Explanation, or one output's base value and then its values. Of several "
            "outputs, choose one: force(expected_value[0], values[..., 0])."
        )
    if not values.size or not np.isfinite(values.sum() + bases[0]):
        raise InputError("There is nothing to draw: the values are empty or not finite.")
    if cells is not None:
        cells = np.array(
            cells.toarray() if is_sparse(cells) else cells,
            object if isinstance(cells, list) else None,
        )
        cells = cells.reshape(len(values), -1) if cells.ndim < 2 else cells[: len(values)]
        check_data_shape(cells.shape, values.shape)
    link = link if isinstance(link, str) else getattr(link, "__name__", str(link))
    check_choice("link", link, ("identity", "logit"))
    verify_valid_cmap(plot_cmap)
    shared = values, bases, cells, name_features(names, values.shape[1]), output, link, plot_cmap
    visualizer: BaseVisualizer
    if len(values) == 1:
        visualizer = AdditiveForceVisualizer(*shared, contribution_threshold)
    else:
        keys = None if ordering_keys is None else list(ordering_keys)
        if keys is not None and len(keys) != len(values):
            raise InputError(f"There are {len(keys):,} ordering_keys for {len(values):,} rows.")
        visualizer = AdditiveForceArrayVisualizer(*shared, keys, ordering_keys_time_format)
    return visualizer.matplotlib(figsize, show, text_rotation) if matplotlib else visualizer


def _hex_signs(cmap: Any) -> list[str]:
    pair = verify_valid_cmap(cmap)[:2]
    return [_to_hex(color if isinstance(color, str) else tuple(color)) for color in pair]


_to_hex = lru_cache(maxsize=64)(to_hex)


def verify_valid_cmap(cmap: Any) -> list[Any]:
    """Return the positive and negative colours of a list, a colormap's name or one of shap's."""
    if isinstance(cmap, str):
        if cmap == "RdBu" or cmap in _COLOR_PAIRS:
            return list(_COLOR_PAIRS.get(cmap, get_style().signs))
        return [colormaps[cmap](end) for end in (0.0, 1.0)]
    if not isinstance(cmap, list):
        raise InputTypeError(f"plot_cmap must be a name or a list of colours, not {cmap!r}.")
    if len(cmap) < 2 or not all(map(is_color_like, cmap)):
        raise InputError(
            f"plot_cmap must list two or more colours that matplotlib knows, not {cmap!r}."
        )
    return cmap


def save_html(out_file: Any, plot: Any, full_html: bool = True) -> None:
    """Write a force plot to a path or to an open file, as a page or as a piece of one."""
    if not isinstance(plot, BaseVisualizer):
        raise InputTypeError("save_html takes what a force plot returns without matplotlib=True.")
    text = plot.html()
    if full_html:
        text = f'<!DOCTYPE html>\n<html><meta charset="utf-8"><body>{text}</body></html>\n'
    if isinstance(out_file, str | os.PathLike):
        with atomic_write(out_file) as file:
            file.write(text.encode())
    else:
        out_file.write(text)


def initjs() -> None:
    """Do nothing: the plots need no JavaScript."""


def getjs() -> str:
    """Return the scripts that a force plot needs, which are none."""
    return ""
