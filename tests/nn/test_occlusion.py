import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import whyfast as wf


def by_definition(model, x, window, stride, baseline):
    starts = [
        range(0, side - size + step, step)
        for side, size, step in zip(x.shape[1:], window, stride, strict=True)
    ]
    sums, counts = torch.zeros_like(x), torch.zeros_like(x)
    for corner in itertools.product(*starts):
        elements = (..., *(slice(i, i + size) for i, size in zip(corner, window, strict=True)))
        hidden = x.clone()
        hidden[elements] = baseline[elements]
        sums[elements] += (model(x) - model(hidden)).view(-1, *[1] * len(window))
        counts[elements] += 1
    return (sums / counts).cpu()


def tangled(x):
    flat = x.flatten(1)
    return (flat * torch.arange(flat.shape[1], device=x.device).sin()).sum(dim=1).cos()


@pytest.mark.parametrize("seed", range(16))
def test_any_window_on_any_axes_equals_the_definition(seed):
    generator = np.random.default_rng(seed)
    shape = generator.integers(1, 7, 1 + seed % 4)
    window = generator.integers(1, shape + 1)
    stride = generator.integers(1, window + 1)
    x, baseline = torch.randn(2, 3, *shape, dtype=torch.float64)
    baseline = torch.where(x > 0, x, baseline) if seed % 3 else baseline
    options = {"window": window.tolist(), "stride": stride.tolist(), "baseline": baseline}
    found = wf.nn.occlusion(tangled, x, batch_size=[None, 5][seed // 8], **options)
    expected = by_definition(tangled, x, window, stride, baseline)
    np.testing.assert_allclose(found.values, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("shape", "options", "window", "stride"),
    [
        ((5,), {}, (1,), (1,)),
        ((3, 32, 16), {}, (3, 4, 2), (3, 2, 1)),
        ((16, 32, 3), {}, (2, 4, 3), (1, 2, 3)),
        ((2, 40), {}, (1, 1), (1, 1)),
        ((200, 3), {}, (4, 1), (2, 1)),
        ((3, 8, 8), {"window": 4, "stride": (4, 2)}, (3, 4, 4), (3, 4, 2)),
        ((3, 8, 8), {"window": (1, 4, 4)}, (1, 4, 4), (1, 2, 2)),
    ],
)
def test_defaults_span_the_colours_and_overlap_by_half(shape, options, window, stride):
    x = torch.randn(1, *shape, dtype=torch.float64)
    expected = by_definition(tangled, x, window, stride, torch.zeros_like(x))
    np.testing.assert_allclose(wf.nn.occlusion(tangled, x, **options).values, expected, atol=1e-12)


def test_a_linear_model_loses_each_term_of_a_frame():
    model, x = nn.Linear(2, 1).double(), pd.DataFrame({"a": [1.0, 2], "b": [3.0, 5]})
    found = wf.nn.occlusion(model, x, baseline=x.mean()[::-1])
    pd.testing.assert_frame_equal(found.to_frame(), (x - x.mean()) * model.weight[0].tolist())


def test_padding_gets_zero_and_costs_no_pass():
    model = nn.EmbeddingBag(9, 1, mode="sum", padding_idx=4).double()
    x = torch.tensor([[1, 2, 3], [5, 4, 4]])
    found = wf.nn.occlusion(model, x)
    np.testing.assert_allclose(found.values, model.weight[x, 0].tolist(), atol=1e-12)
    assert found.model_rows == 2 + 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 9}, r"window is \(3, 9, 9\)"),
        ({"window": 0}, "at least 1"),
        ({"window": "big"}, "whole number"),
        ({"window": (2,)}, r"shape \(3, 8, 8\)"),
        ({"window": 2, "stride": 8}, "skip cells"),
        ({"baseline": np.nan}, "NaN or infinity"),
    ],
)
def test_bad_windows_are_named(options, message):
    with pytest.raises(wf.WhyfastError, match=message):
        wf.nn.occlusion(tangled, torch.randn(1, 3, 8, 8), **options)
