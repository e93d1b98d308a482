"""What every attribution of a network promises."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import whyfast as wf

METHODS = {
    "saliency": wf.nn.saliency,
    "gradient_x_input": wf.nn.gradient_x_input,
    "smoothgrad": partial(wf.nn.smoothgrad, samples=10),
    "integrated_gradients": wf.nn.integrated_gradients,
    "expected_gradients": partial(wf.nn.expected_gradients, background=0.5, samples=10),
    "grad_cam": wf.nn.grad_cam,
    "lrp": wf.nn.lrp,
    "deeplift": wf.nn.deeplift,
}
every_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)


def network():
    model = nn.Sequential(
        nn.ReLU(inplace=True),
        nn.Conv2d(2, 3, 3),
        nn.BatchNorm2d(3),
        nn.Tanh(),
        nn.Dropout(0.5),
        nn.Flatten(),
        nn.Linear(27, 4),
    ).double()
    model[3].eval()
    model[1].bias.requires_grad = False
    model[6].weight.grad = torch.ones_like(model[6].weight)
    return model


def images(count=5):
    return torch.tensor(np.random.default_rng(0).normal(size=(count, 2, 5, 5)))


def state(model):
    parts = [
        (m.training, len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()
    ]
    weights = [
        (p.requires_grad, None if p.grad is None else p.grad.tolist()) for p in model.parameters()
    ]
    return parts, weights, {name: t.tolist() for name, t in model.state_dict().items()}


@every_method
def test_a_model_in_training_is_explained_in_evaluation_and_left_as_found(method):
    model, x = network(), images()
    before, randomness = state(model), torch.get_rng_state()
    found = method(model, x)
    assert state(model) == before
    assert torch.equal(x, images())
    assert torch.equal(torch.get_rng_state(), randomness)
    calm = copy.deepcopy(model).eval()
    np.testing.assert_allclose(found.values, method(calm, x).values, atol=1e-14)
    top = calm(x.clone()).max(dim=1)
    assert found.targets.tolist() == top.indices.tolist()
    np.testing.assert_allclose(found.predictions, top.values.tolist())
    assert isinstance(found, wf.Attribution)
    assert found.values.shape == x.shape


@every_method
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_the_models_error_passes_through_and_leaves_it_as_found(method, error):
    def fail(*_):
        raise error

    model = network()
    model[6].register_forward_hook(fail)
    before = state(model)
    with pytest.raises(error):
        method(model, images())
    assert state(model) == before


@every_method
def test_an_input_gets_the_same_alone_and_in_any_batch(method):
    model, x = network(), images()
    whole = method(model, x, target=[0, 1, 2, 3, 0])
    sizes = []
    model.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    small = method(model, x, target=[0, 1, 2, 3, 0], batch_size=3)
    assert max(sizes) <= 3
    np.testing.assert_allclose(small.values, whole.values, atol=1e-12)
    np.testing.assert_allclose(method(model, x[2:3], target=2)[0], whole[2], atol=1e-12)


@every_method
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_works_where_the_user_has_turned_gradients_off(method, mode):
    model = network()
    with mode():
        found = method(model, images())
    np.testing.assert_allclose(found.values, method(model, images()).values, atol=1e-14)


@every_method
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
def test_an_array_takes_the_models_type(method, dtype, tolerance):
    model, x = network(), images().cpu().numpy()
    expected = method(model, x, target=1).values
    found = method(model.to(dtype), x, target=1).values
    assert np.abs(found - expected).mean() < tolerance * expected.std()


@every_method
def test_no_inputs_give_an_empty_result(method):
    assert method(network(), images(0)).values.shape == (0, 2, 5, 5)


def test_threads_can_share_a_model():
    model, x = network(), images()
    before, expected = state(model), wf.nn.grad_cam(model, x).values
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: wf.nn.grad_cam(model, x), range(24)):
            np.testing.assert_array_equal(found.values, expected)
    assert state(model) == before


def test_batches_shrink_for_a_wide_network():
    model, sizes = nn.Sequential(nn.Linear(2, 20_000), nn.Linear(20_000, 1)), []
    model.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    wf.nn.saliency(model.cpu(), np.zeros((3000, 2)))
    assert max(sizes[1:]) * 20_000 * 4 < 2**25


def test_a_network_that_views_its_channels_keeps_its_layout():
    class Viewer(nn.Conv2d):
        def forward(self, x):
            return super().forward(x).view(len(x), -1).tanh().sum(dim=1)

    found = wf.nn.integrated_gradients(Viewer(3, 2, 1), torch.rand(2, 3, 64, 64))
    assert found.converged.all()


def test_a_frame_names_the_features_and_its_baseline_goes_by_name():
    model = nn.Linear(3, 1).double()
    x = pd.DataFrame({"a": [1.0, 2], "b": [3, 4], "c": [True, False]}, index=["u", "v"])
    baseline = pd.DataFrame({"c": [False], "b": [1], "a": [2.0]})
    found = wf.nn.integrated_gradients(model, x, baseline=baseline)
    expected = (x.astype(float) - [2, 1, 0]) * model.weight[0].tolist()
    pd.testing.assert_frame_equal(found.to_frame(), expected)
    np.testing.assert_allclose(found[:, "b"].values, expected["b"])
    assert found[1].to_frame().index.tolist() == ["v"]


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
def test_factors_multiply_to_the_exponential_of_the_output(shape):
    model = nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), 1)).double()
    x = torch.randn(4, *shape, dtype=torch.float64)
    factors = wf.nn.integrated_gradients(model, x).to_frame(link="log")
    np.testing.assert_allclose(factors.prod(axis=1), model(x).exp().detach()[:, 0])


@pytest.mark.parametrize("shape", [(6,), (4, 6), (3, 4, 6), (8, 6, 3)])
def test_a_result_is_sliced_shown_pickled_and_saved(shape, tmp_path):
    x = torch.randn(3, *shape)
    found = wf.nn.integrated_gradients(lambda x: x.flatten(1)[:, :2].square(), x)
    assert found[1].values.shape == shape
    assert found[1].target == found.targets[1]
    np.testing.assert_array_equal(found[[2, 0]].gaps, found.gaps[[2, 0]])
    assert len(found.to_frame()) == (3 if len(shape) == 1 else x.numel())
    assert "integrated_gradients" in repr(found[0])
    for drawn in (found.plot(), found[0].plot(), wf.plot.bar(found), wf.plot.waterfall(found[0])):
        np.ravel(drawn)[0].figure.canvas.draw()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(found)).values, found.values)
    found.to_parquet(tmp_path / "found.parquet")
    np.testing.assert_array_equal(wf.load(tmp_path / "found.parquet"), found.values.reshape(3, -1))


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared, self.idle = nn.Linear(2, 2), nn.Linear(2, 2)

    def forward(self, x):
        return self.shared(self.shared(x))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layer": "shard"}, "no layer 'shard'. Did you mean 'shared'.*'shared', 'idle'"),
        ({"layer": "shared"}, "more than once"),
        ({"layer": "idle"}, "does not run its layer 'idle'"),
        ({"layer": nn.ReLU()}, "not a part of the model"),
        ({"target": 2}, "outputs 0 to 1"),
        ({"target": [0, 1]}, r"shape \(2,\), but there are 3"),
        ({"target": "cat"}, "no labels"),
        ({"target": 0.5}, "whole numbers"),
        ({"target": wf.nn.Unit(index=7)}, r"no output\[7\]"),
        ({"baseline": np.zeros(3)}, r"baseline has shape \(3,\)"),
        ({"baseline": np.zeros((2, 2))}, "one for each of the 3"),
        ({"x": np.zeros(2)}, r"x\[None\]"),
        ({"x": ["some", "text"]}, "tokenizer"),
        ({"x": pd.DataFrame({"a": [1.0], "b": ["x"]})}, "'b' of x does not hold numbers"),
        ({"x": np.full((3, 2), np.nan)}, "NaN or infinity for 3 of 3"),
        ({"model": lambda x: x.detach()}, "No gradient"),
        ({"model": lambda x: x.sum()}, "first axis"),
        ({"model": lambda x: x[:, None] * x[..., None]}, r"shape \(2, 2\) for an input"),
        ({"model": "net.pt"}, "must be a torch module"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(wf.WhyfastError, match=message):
        wf.nn.integrated_gradients(**{"model": Twice(), "x": torch.ones(3, 2)} | change)


def test_activations_are_a_layers_own_output():
    model, x = network().eval(), images()
    found = wf.nn.activations(model, x, layer=model[2], batch_size=2)
    np.testing.assert_allclose(found, model[:3](x.clone()).detach().cpu(), atol=1e-12)
