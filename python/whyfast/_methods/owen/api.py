"""Owen values of tables, texts and images."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from whyfast._base.job import open_job
from whyfast._base.typing import Data, Floats
from whyfast._base.validation import check_int, check_weights
from whyfast._maskers.image import ImageMasker, read_images
from whyfast._maskers.masker import Masker
from whyfast._maskers.text import WORD_PATTERN, TextMasker, Tokenizer, read_texts
from whyfast._methods.offsets import explain_at_offsets
from whyfast._methods.owen.clustering import cluster_by_distance
from whyfast._models import PreparedModel, adapt, read_inputs
from whyfast._owen.engine import OwenOptions
from whyfast._owen.hierarchies import image_hierarchy, phrase_hierarchy, read_hierarchy
from whyfast._results.attribution import Attribution
from whyfast._results.text_and_image import ImageAttribution, PartAttributions, TextAttribution
from whyfast._tables import Feature, Groups, Table, group_features
from whyfast.errors import InputError

Method = Literal["sampled", "refined", "exact"]
Siblings = Literal["present", "absent"] | None


def owen(  # noqa: D417
    model: Any,
    X: Data,
    *,
    background: Data,
    hierarchy: Any = None,
    background_weights: Any = None,
    method: Method = "sampled",
    siblings: Siblings = None,
    groups: Groups | None = None,
    output: str | None = None,
    target: Any = None,
    offset: Any = None,
    budget: int = 50_000,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Attribution:
    """Compute Owen values: SHAP values that respect a hierarchy of feature groups.

    The values are those of Owen (1977); shap computes them with its `PartitionExplainer`. The
    options that are not listed here are those of `shapley`.

    Args:
        hierarchy: Nested lists or mappings of features, by name or position, to which those left
            out are added at the top; or a SciPy linkage matrix. By default, features are clustered
            by their correlation in the background.
        method: What is done for a row whose exact values exceed the budget. "sampled" draws orders
            and has no bias. "refined" splits the groups with the largest contributions first and
            divides the rest evenly; its `standard_errors` hold those even parts. "exact" refuses.
        siblings: Evaluate each group only with its siblings "present", or "absent", and divide the
            remainder evenly. This is another quantity, for 2p rows of each background row.
        budget: The maximum number of model rows for each explained row.

    Returns:
        Values of shape (n, p), or (n, p, k) for k outputs, that sum to `predictions - base_values`.

    Example:
        >>> import numpy as np, whyfast as wf
        >>> ones, product = np.ones((1, 3)), lambda X: X.prod(axis=1)
        >>> wf.owen(product, ones, background=0 * ones, hierarchy=[[0, 1], 2]).values
        array([[0.25, 0.25, 0.5 ]])
    """
    options = OwenOptions(method, budget, siblings, seed)
    table, reference = read_inputs(model, X, background, offset)
    features, rows = group_features(table.schema, groups), reference.matrix()
    if hierarchy is None:
        first_columns = rows[:, [feature.columns[0] for feature in features]]
        hierarchy = cluster_by_distance(first_columns, "association", "complete")
    members = read_hierarchy(hierarchy, [feature.name for feature in features])
    weights = check_weights("background_weights", background_weights, len(rows))

    def explain(adapted: PreparedModel, table: Table) -> Attribution:
        fields = options.explain(adapted, table, features, members, (rows, weights), job)
        return Attribution(**fields, model_rows=job.model_rows).squeezed()

    with open_job("Owen values", len(table), threads=threads, progress=progress) as job:
        adapted = adapt(model, [table, reference], job, output=output, target=target, additive=True)
        return explain_at_offsets(adapted, table, explain)


def owen_text(
    model: Any,
    texts: Any,
    *,
    tokens: Tokenizer = WORD_PATTERN,
    mask: str = "",
    method: Method = "refined",
    siblings: Siblings = None,
    output: str | None = None,
    target: Any = None,
    budget: int = 1000,
    batch_size: int = 256,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> TextAttribution | PartAttributions:
    """Compute a text's Owen values, over a hierarchy of sentences, phrases and words.

    `texts`, `tokens`, `mask` and `batch_size` are those of `lime_text`; the rest those of `owen`.

    Returns:
        For one text of d words, `values` (d,) or (d, k), and `highlights()`. For a list, a sequence
        of those.
    """
    options = OwenOptions(method, budget, siblings, seed)
    explainer = _Explainer(model, options, output, target, batch_size)
    items = read_texts(texts)
    maskers = (TextMasker.from_text(text, tokens, mask=mask, by_position=True) for text in items)
    inputs = ((masker, phrase_hierarchy(masker)) for masker in maskers)
    result = explainer.explain(TextAttribution, inputs, len(items), threads, progress)
    return result.items[0] if isinstance(texts, str) else result


def owen_image(  # noqa: D417
    model: Any,
    images: Any,
    *,
    tiles: int = 1024,
    fill: Any = None,
    channels_first: bool = False,
    method: Method = "refined",
    siblings: Siblings = None,
    output: str | None = None,
    target: Any = None,
    budget: int = 1000,
    batch_size: int = 16,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> ImageAttribution | PartAttributions:
    """Compute an image's Owen values, over a hierarchy of halves, quarters and so on down to tiles.

    `images`, `channels_first` and `batch_size` are those of `lime_image`; the rest those of `owen`.

    Args:
        tiles: The maximum number of tiles.
        fill: The value of hidden pixels: a number, a colour or a whole image, such as a blurred
            one. By default, the image's mean colour.

    Returns:
        For one image of d tiles, `values` (d,) or (d, k), and `heatmap()`. For several images, a
        sequence of those.
    """
    options = OwenOptions(method, budget, siblings, seed)
    explainer = _Explainer(model, options, output, target, batch_size)
    (items, is_single), max_tiles = read_images(images), check_int("tiles", tiles, 1, 2**16)

    def tiled(image: Any) -> tuple[Masker, Floats]:
        if np.ndim(image) not in (2, 3) or not np.size(image):
            raise InputError(f"An image must have two or three axes, not shape {np.shape(image)}.")
        sides = (1, 2) if channels_first and np.ndim(image) == 3 else (0, 1)
        segments, linkage = image_hierarchy([np.shape(image)[side] for side in sides], max_tiles)
        color = np.asarray(image).mean(axis=sides, keepdims=True) if fill is None else fill
        masker = ImageMasker.from_image(image, segments, fill=color, channels_first=channels_first)
        return masker, linkage

    result = explainer.explain(ImageAttribution, map(tiled, items), len(items), threads, progress)
    return result.items[0] if is_single else result


@dataclass(frozen=True)
class _Explainer:
    """Explains the texts or images of one call, with the same model and options."""

    model: Any
    options: OwenOptions
    output: str | None
    target: Any
    batch_size: int

    def explain(
        self,
        result_type: Callable[..., TextAttribution | ImageAttribution],
        inputs: Iterable[tuple[Masker, Floats]],
        count: int,
        threads: int | None,
        progress: bool | None,
    ) -> PartAttributions:
        size, items = check_int("batch_size", self.batch_size), []
        with open_job("Owen values", count, threads=threads, progress=progress) as job:
            for masker, linkage in inputs:
                table, before = masker.table(), job.model_rows
                model = masker.adapt(
                    self.model, job, batch_size=size, output=self.output, target=self.target
                )
                features = tuple(Feature(n, (j,)) for j, n in enumerate(table.schema.names))
                members = read_hierarchy(linkage, table.schema.names)
                hidden = np.zeros((1, table.width)), None
                fields = self.options.explain(model, table, features, members, hidden, job)
                result = result_type(parts=masker, model_rows=job.model_rows - before, **fields)
                items.append(result[0, : len(masker.names)].squeezed())
        metadata = items[0].labels() if items else {"method": "owen", "output": "raw"}
        return PartAttributions(items=tuple(items), **metadata | {"model_rows": job.model_rows})
