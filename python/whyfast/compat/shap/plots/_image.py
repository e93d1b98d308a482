"""Image plots: each image beside its SHAP values for every output."""

from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from whyfast import plot
from whyfast.compat.shap._explanation import Explanation, from_original
from whyfast.compat.shap.plots import colors
from whyfast.compat.shap.plots._figure import show_or_return
from whyfast.compat.shap.utils._exceptions import DimensionError
from whyfast.plot._image import Picture

_PANEL_INCHES = 3


def image(
    shap_values: Any,
    pixel_values: Any = None,
    labels: Any = None,
    true_labels: Any = None,
    width: float = 20,
    aspect: float = 0.2,
    hspace: Any = 0.2,
    labelpad: float | None = None,
    cmap: Any = colors.red_white_blue,
    vmax: float | None = None,
    show: bool = True,
) -> None:
    """Draw a row for each image. Values have the images' shape; outputs are a list or last axis."""
    is_single = False
    if isinstance(shap_values := from_original(shap_values), Explanation):
        pixel_values = shap_values.data if pixel_values is None else pixel_values
        labels = shap_values.output_names if labels is None else labels
        is_single = np.ndim(pixel_values) == 3 and np.shape(pixel_values)[-1] <= 4
        shap_values = shap_values.values
    is_list = isinstance(shap_values, list)
    values = np.stack(shap_values, axis=-1) if is_list else np.asarray(shap_values)
    pixels = np.asarray(pixel_values)
    values = values if values.ndim > pixels.ndim else values[..., None]
    if values.shape[:-1] != pixels.shape:
        raise DimensionError(
            f"The values have shape {values.shape}, and the images {pixels.shape}."
        )
    if is_single or pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[-1] in (1, 3)):
        values, pixels = values[None], pixels[None]
    maps = values.sum(axis=3) if pixels.ndim == 4 else values
    count, outputs = len(maps), maps.shape[-1]
    titles = np.broadcast_to(np.asarray("" if labels is None else labels, str), (count, outputs))
    side = min(_PANEL_INCHES, width / (outputs + 1))
    size = side * (outputs + 1), side * count + 1.2
    axes = pyplot.subplots(count, outputs + 1, figsize=size, squeeze=False)[1]
    limit = vmax or float(np.abs(maps).max()) or 1.0
    for row, (first, *others) in enumerate(axes):
        picture = pixels[row][..., 0] if pixels[row].shape[2:] == (1,) else pixels[row]
        low, high = min(picture.min(), 0), picture.max()
        first.imshow((picture - float(low)) / (float(high) - float(low) or 1), cmap="gray")
        first.axis("off")
        if true_labels is not None:
            first.set_title(str(true_labels[row]), pad=labelpad, parse_math=False)
        for i, ax in enumerate(others):
            overlay = Picture(picture, maps[row, ..., i], "")
            plot.image(overlay, cmap=cmap, key=False, limit=limit, ax=ax)
            ax.axis("off")
            ax.set_title(titles[row, i], pad=labelpad, fontsize=10, parse_math=False)
    figure, scale = axes[0, 0].figure, ScalarMappable(Normalize(-limit, limit), cmap)
    figure.subplots_adjust(
        0.02, 0.2 / size[1], 0.98, 1 - 0.4 / size[1], 0.1, 0.2 if hspace == "auto" else hspace
    )
    shape = {"orientation": "horizontal", "aspect": size[0] / aspect, "pad": 0.15 / size[1]}
    figure.colorbar(scale, ax=axes, label="contribution", **shape).outline.set_visible(False)
    show_or_return(axes, show)


def image_to_text(shap_values: Any) -> None:
    """Draw one image's values for each word of a caption."""
    image(shap_values.values[None], shap_values.data[None], shap_values.output_names)
