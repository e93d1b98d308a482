"""Anchors for texts."""

from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.job import open_job
from whyfast._base.slow_path import expect_model_rows
from whyfast._base.validation import check_int
from whyfast._maskers import WORD_PATTERN, TextMasker, Tokenizer, read_texts
from whyfast._methods.anchors.options import AnchorOptions, PredictionMatcher
from whyfast._models.hugging_face import as_text_model
from whyfast._results.anchors import Anchors, TextAnchor
from whyfast._tables.arrays import DenseBackend


def anchors_text(  # noqa: D417
    model: Any,
    texts: Any,
    *,
    tokens: Tokenizer = WORD_PATTERN,
    mask: str = "",
    precision: float = 0.95,
    confidence: float = 0.95,
    target: Any = None,
    within: float | None = None,
    beam: int = 2,
    max_conditions: int | None = None,
    budget: int = 20_000,
    batch_size: int = 256,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> TextAnchor | Anchors:
    """Find a text's anchor: the few words that keep the model's prediction, with a precision test.

    A draw keeps those words, and hides each other word with probability 1/2. The options that are
    not listed here are those of `anchors`.

    Args:
        model: A fitted Pipeline on texts, a Hugging Face pipeline, a pair (model, tokenizer), or a
            function from a list of texts to their labels or their scores for each class.
        texts: One text, or a list or series of them.
        tokens: A pattern that matches each word, or a function from a text to its tokens or their
            (start, end) spans.
        mask: The replacement for a hidden word, such as "[UNK]". By default it is removed.
        batch_size: The maximum number of texts in a call of the model.

    Returns:
        For one text, its `words`, `precision`, `lower_bound`, `certified` and `covers(texts)`. For
        a list, a sequence of those.

    Example:
        >>> import whyfast as wf
        >>> wf.anchors_text(lambda texts: ["good" in t for t in texts], "a good film").words
        ('good',)
    """
    options = AnchorOptions(precision, confidence, beam, max_conditions, budget, seed)
    model = as_text_model(model)
    matcher, size = PredictionMatcher(model, target, within), check_int("batch_size", batch_size)
    inputs = read_texts(texts)
    items, output, scale, reason = [], matcher.output or "raw", "unknown", ""
    with open_job("Anchors", len(inputs), threads=threads, progress=progress) as job:
        expect_model_rows(len(inputs) * options.typical_rows)
        for masker in (TextMasker.from_text(text, tokens, mask=mask) for text in inputs):
            adapted = masker.adapt(model, job, batch_size=size, output=matcher.output)
            names = masker.names
            outputs = adapted.core.predict(np.repeat([[1.0], [0.0]], len(names) or 1, axis=1), job)
            ((prediction, bounds),) = matcher.match(adapted, outputs[:1], outputs)
            conditions, path, bound, draws = _core.anchors.explain_masks(
                adapted.core, (bounds.low, bounds.high), masker.key, options, job
            )
            kept = tuple(names[feature] for feature, *_ in conditions if names)
            fields = options.test_fields(path, bound, draws)
            output, scale, reason = adapted.output, adapted.scale, adapted.fallback_reason
            items.append(
                TextAnchor(words=kept, prediction=prediction, parts=masker, tokens=tokens, **fields)
            )
    if isinstance(texts, str):
        return items[0]
    index = texts.index if hasattr(texts, "iloc") else None
    metadata = options.metadata(output, scale, job.model_rows, reason)
    return Anchors(items=tuple(items), index=index, container=DenseBackend(), **metadata)
