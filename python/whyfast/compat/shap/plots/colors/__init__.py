"""shap's named colours and colormaps, which programs pass back to the plots."""

from typing import Any

import numpy as np

from whyfast._base.extras import require

blue_rgb = np.array([0.0, 0.54337757, 0.98337906])
red_rgb = np.array([1.0, 0.0, 0.31796406])
gray_rgb = np.array([0.51615537, 0.51615111, 0.5161729])
light_blue_rgb = np.array([127, 196, 252]) / 255
light_red_rgb = np.array([255, 127, 167]) / 255

_PURPLE, _GREEN = (0.6, 0.18, 0.72), (0.1, 0.62, 0.3)


def _blend(name: str, *colors: Any) -> Any:
    return require("matplotlib.colors", "plot").LinearSegmentedColormap.from_list(name, colors)


red_blue_no_bounds = _blend("red_blue_no_bounds", blue_rgb, _PURPLE, red_rgb)
red_blue = _blend("red_blue", blue_rgb, _PURPLE, red_rgb).with_extremes(bad=gray_rgb)
red_blue_circle = _blend("red_blue_circle", blue_rgb, _PURPLE, red_rgb, _GREEN, blue_rgb)
red_blue_transparent = _blend(
    "red_blue_transparent", *((*c, 0.5) for c in (blue_rgb, _PURPLE, red_rgb))
)
red_white_blue = _blend("red_white_blue", blue_rgb, "white", red_rgb)
red_transparent_blue = _blend("red_transparent_blue", (*blue_rgb, 1), (1, 1, 1, 0), (*red_rgb, 1))
transparent_blue = _blend("transparent_blue", (*blue_rgb, 0), (*blue_rgb, 1))
transparent_red = _blend("transparent_red", (*red_rgb, 0), (*red_rgb, 1))
