"""LIME for texts and images, whose neighbours have some words or superpixels hidden."""

from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from whyfast import _core
from whyfast._base.job import open_job
from whyfast._base.validation import check_int
from whyfast._maskers.image import ImageMasker, Segmenter, read_images
from whyfast._maskers.text import WORD_PATTERN, TextMasker, Tokenizer, read_texts
from whyfast._methods.lime.options import LimeOptions, Selection, check_output, result_arrays
from whyfast._methods.lime.result import LimeImage, LimeParts, LimeText

_Explained = TypeVar("_Explained", LimeText, LimeImage)

_BATCH_BYTES = 2**26


def lime_text(  # noqa: D417
    model: Any,
    texts: Any,
    *,
    tokens: Tokenizer = WORD_PATTERN,
    mask: str = "",
    by_position: bool = False,
    kernel_width: float = 0.25,
    max_features: int | None = None,
    selection: Selection = "forward",
    tree_depth: int | None = None,
    output: str | None = None,
    target: Any = None,
    budget: int = 5000,
    batch_size: int = 256,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> LimeText | LimeParts:
    """Explain a text with LIME: a local linear model on which of its words are present.

    The options that are not listed here are those of `lime`.

    Args:
        model: A fitted Pipeline on texts, a Hugging Face pipeline, a pair (model, tokenizer), or a
            function from a list of texts to their outputs.
        texts: One text, or a list or series of them.
        tokens: A pattern that matches each word, or a function from a text to its tokens or their
            (start, end) spans. `"."` explains characters.
        mask: The replacement for a hidden word. By default it is removed.
        by_position: Whether each occurrence of a word is a separate feature.
        kernel_width: The cosine distance at which a neighbour's weight falls to exp(−1/2).
        budget: The maximum neighbours for each text. If it covers all masks, the fit is exact.
        batch_size: The maximum number of texts in a call of the model.

    Returns:
        For one text of d words, `feature_names` and `values` (d,), with a last axis k for several
        outputs, and `highlights()`. For a list, a sequence of those.

    Example:
        >>> import whyfast as wf
        >>> a = wf.lime_text(lambda texts: [float("good" in t) for t in texts], "a good film")
        >>> a["good"].values.round(2).item()
        1.0
    """
    options = LimeOptions(budget, kernel_width, max_features, selection, tree_depth, seed)
    explainer, inputs = _Explainer(model, options, output, target, batch_size), read_texts(texts)
    with open_job("LIME", len(inputs), threads=threads, progress=progress) as job:
        tokenize = partial(TextMasker.from_text, tokens=tokens, mask=mask, by_position=by_position)
        items = [explainer.explain(LimeText, tokenize(text), job) for text in inputs]
    index = texts.index if hasattr(texts, "iloc") else None
    return items[0] if isinstance(texts, str) else explainer.collect(items, index, job)


def lime_image(  # noqa: D417
    model: Any,
    images: Any,
    *,
    segments: Segmenter = 64,
    fill: Any = None,
    channels_first: bool = False,
    kernel_width: float = 0.25,
    max_features: int | None = None,
    selection: Selection = "forward",
    tree_depth: int | None = None,
    output: str | None = None,
    target: Any = None,
    budget: int = 1000,
    batch_size: int = 16,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> LimeImage | LimeParts:
    """Explain an image with LIME: a local linear model on which of its superpixels are present.

    The options that are not listed here are those of `lime`.

    Args:
        model: A function from an array of images, shaped and typed like the one given, to their
            outputs.
        images: One array of shape (h, w) or (h, w, c); or a list, or an (n, h, w, c) array.
        segments: About how many superpixels scikit-image's SLIC should find; or an (h, w) array of
            integer labels; or a function from an image to such an array.
        fill: The value of hidden pixels: a number, a colour or a whole image. By default, the mean
            of their superpixel.
        channels_first: Whether images are (c, h, w).
        kernel_width: The cosine distance at which a neighbour's weight falls to exp(−1/2).
        budget: The maximum neighbours for each image. If it covers all masks, the fit is exact.
        batch_size: The maximum number of images in a model call; fewer if they exceed 64 MB.

    Returns:
        For one image of d superpixels, `values` (d,), with a last axis k for several outputs, and
        `heatmap()`. For several images, a sequence of those.

    Example:
        >>> import numpy as np, whyfast as wf
        >>> halves = np.array([[0, 1], [0, 1]])
        >>> a = wf.lime_image(lambda x: x[:, 0, 0], np.ones((2, 2)), segments=halves, fill=0)
        >>> a.heatmap()[:, 0].round(1).tolist()
        [1.0, 1.0]
    """
    options = LimeOptions(budget, kernel_width, max_features, selection, tree_depth, seed)
    explainer = _Explainer(model, options, output, target, batch_size)
    inputs, is_single = read_images(images)
    with open_job("LIME", len(inputs), threads=threads, progress=progress) as job:
        segment = partial(ImageMasker.from_image, fill=fill, channels_first=channels_first)
        items = [explainer.explain(LimeImage, segment(image, segments), job) for image in inputs]
    return items[0] if is_single else explainer.collect(items, None, job)


@dataclass(frozen=True)
class _Explainer:
    """Explains the texts or images of one call, with the same model and options."""

    model: Any
    options: LimeOptions
    output: str | None
    target: Any
    batch_size: int

    def __post_init__(self) -> None:
        check_output(self.output)

    def explain(
        self, result_type: type[_Explained], masker: TextMasker | ImageMasker, job: _core.Job
    ) -> _Explained:
        is_image, before = isinstance(masker, ImageMasker), job.model_rows
        size = check_int("batch_size", self.batch_size)
        if isinstance(masker, ImageMasker):
            size = min(size, max(_BATCH_BYTES // masker.image.nbytes, 1))
        table = masker.table()
        model = masker.adapt(
            self.model, job, batch_size=size, output=self.output, target=self.target
        )
        flat = _core.lime.explain_masks(model.core, masker.key, is_image, self.options, job)
        metadata = self.options.metadata(model, table, job.model_rows - before)
        arrays = result_arrays(flat, table.width, model.core)
        fields: dict[str, Any] = {"parts": masker, **arrays, **metadata}
        return result_type(**fields)[0, : len(masker.names)].squeezed()

    def collect(self, items: list[Any], index: Any, job: _core.Job) -> LimeParts:
        defaults = {"method": self.options.method, "output": "raw", "seed": self.options.seed}
        metadata = (items[0].labels() if items else defaults) | {"model_rows": job.model_rows}
        return LimeParts(items=tuple(items), index=index, **metadata)
