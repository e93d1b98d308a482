"""The masker of images."""

import math
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from whyfast._base.typing import Floats
from whyfast._maskers import ImageMasker
from whyfast._owen.hierarchies import image_hierarchy
from whyfast.compat.shap.maskers._masker import Masker
from whyfast.compat.shap.utils._exceptions import DimensionError
from whyfast.errors import InputError, InputTypeError

_MAX_TILES = 4096
_INPAINTING = ("inpaint_telea", "inpaint_ns")


class Image(Masker):
    """Hidden pixels become a number or an image, "blur(w,h)", "inpaint_telea" or "inpaint_ns".

    Inpainting needs OpenCV.
    """

    image_data = True

    def __init__(self, mask_value: Any, shape: Any = None) -> None:
        is_named = isinstance(mask_value, str)
        if shape is None and not np.ndim(mask_value):
            raise InputTypeError("Pass shape=, the shape of an image, unless mask_value is one.")
        self.input_shape = tuple(np.shape(mask_value) if shape is None else shape)
        self.shape, self.fixed_background = (1, math.prod(self.input_shape)), not is_named
        blur = re.fullmatch(r"blur\(\s*(\d+)\s*,\s*(\d+)\s*\)", mask_value) if is_named else None
        if is_named and not blur and mask_value not in _INPAINTING:
            raise InputError(
                f'mask_value is {mask_value!r}: use "blur(w,h)" or one of {_INPAINTING}.'
            )
        self.blur_kernel = tuple(map(int, blur.groups())) if blur else None
        is_full_image = is_named or np.size(mask_value) == self.shape[1]
        fill = mask_value if is_full_image else np.broadcast_to(mask_value, self.input_shape)
        self.mask_value: Any = fill if is_named else np.ravel(fill)

    @cached_property
    def clustering(self) -> Floats:
        """The linkage of all values of an image. Explainers use the coarser one of `tiled`."""
        height, count = self.input_shape[0], self.shape[1]
        tiles, linkage = image_hierarchy((height, count // height), count)
        pairs, positions = linkage[:, :2], tiles.ravel().argsort()
        pairs[pairs < count] = positions[pairs[pairs < count].astype(np.intp)]
        return linkage

    def __call__(self, mask: Any, x: Any) -> Any:
        """A batch of one image. A mask of None hides everything."""
        image = self._image(x)
        shown = np.asarray(self._standardize_mask(False if mask is None else mask), bool)
        shown = shown.reshape(image.shape)
        return (np.where(shown, image, self._fill_image(image, shown)).reshape(1, *np.shape(x)),)

    def tiled(self, x: Any) -> tuple[Callable[[Floats], Any], Any, Floats]:
        """Return a function from tile masks to images, each value's tile, and the linkage."""
        image = self._image(x)
        channels_first = image.ndim == 3 and image.shape[0] <= 4 < image.shape[2]
        tiles, linkage = image_hierarchy(image.shape[channels_first:], _MAX_TILES)
        has_last_channels = image.ndim == 3 and not channels_first
        tile_ids = np.broadcast_to(tiles[..., None] if has_last_channels else tiles, image.shape)
        if isinstance(self.mask_value, str) and self.blur_kernel is None:
            return (
                lambda masks: np.vstack([self(m[tile_ids], x)[0] for m in masks]),
                tile_ids,
                linkage,
            )
        fill = self._fill_image(image, None)
        masker = ImageMasker.from_image(image, tiles, fill=fill, channels_first=channels_first)
        build = masker.builder()
        return lambda masks: build(masks).reshape(-1, *np.shape(x)), tile_ids, linkage

    def _image(self, x: Any) -> Any:
        image = np.asarray(x.detach().cpu() if hasattr(x, "detach") else x)
        if image.size != self.shape[1]:
            raise DimensionError(f"The masker is for shape {self.input_shape}, not {image.shape}.")
        return image.reshape(self.input_shape)

    def _fill_image(self, image: Any, shown: Any) -> Any:
        """Return the image that hidden values are taken from."""
        if not isinstance(self.mask_value, str):
            return self.mask_value.reshape(image.shape).astype(image.dtype)
        if self.blur_kernel is not None:
            from scipy.ndimage import uniform_filter

            blurred = uniform_filter(image, self.blur_kernel[::-1], float, "mirror", axes=(0, 1))
            return (blurred if image.dtype.kind == "f" else blurred.round()).astype(image.dtype)
        holes = ~np.atleast_3d(shown).all(axis=2)
        if holes.all():
            return image.mean(axis=(0, 1)).astype(image.dtype)
        import cv2

        method = getattr(cv2, self.mask_value.upper())
        filled = cv2.inpaint(image.astype(np.uint8), holes.astype(np.uint8), 3, method)
        return filled.reshape(image.shape).astype(image.dtype)
