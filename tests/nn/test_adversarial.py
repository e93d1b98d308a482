import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import whyfast as wf


def network():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(36, 4))


@pytest.mark.parametrize("method", ["fgsm", "pgd"])
@pytest.mark.parametrize(("norm", "dual"), [("linf", 1), ("l2", 2)])
@pytest.mark.parametrize("ending", [nn.Identity(), nn.Sigmoid()])
def test_a_linear_model_is_fooled_exactly_where_its_margin_allows(method, norm, dual, ending):
    line, x = nn.Linear(6, 1).double(), torch.randn(200, 6, dtype=torch.float64)
    with torch.no_grad():
        # Probabilities round to 0 and 1 at this scale.
        line.weight *= 300
        needed = (line(x)[:, 0].abs() / line.weight.norm(dual)).cpu().numpy()
    found = wf.nn.adversarial(nn.Sequential(line, ending), x, epsilon=0.4, method=method, norm=norm)
    assert found.success.tolist() == (needed < 0.4).tolist()
    assert 0.1 < found.success_rate < 0.9
    assert found.success_error == pytest.approx(found.success.std(ddof=1) / len(found) ** 0.5)
    if method == "pgd":
        assert (found.distances - needed)[found.success].max() <= 2.5 * 0.4 / 40


def test_fgsm_follows_the_sign_of_the_cross_entropys_gradient():
    model, x = network().double(), torch.rand(6, 3, 5, 5, dtype=torch.float64, requires_grad=True)
    nn.functional.cross_entropy(model(x), model(x).argmax(dim=1)).backward()
    expected = (x + 0.1 * x.grad.sign()).clamp(0, 1).tolist()
    found = wf.nn.adversarial(model, x, epsilon=0.1, method="fgsm", bounds=(0, 1))
    np.testing.assert_allclose(found.examples, expected, atol=1e-12)


@pytest.mark.parametrize(("norm", "order", "epsilon"), [("linf", np.inf, 0.03), ("l2", 2, 0.2)])
@pytest.mark.parametrize(
    ("given", "model_dtype"),
    [
        (torch.float32, torch.float32),
        (torch.float64, torch.float32),
        (torch.float32, torch.float64),
        (torch.float32, torch.bfloat16),
    ],
)
def test_limits_hold_after_rounding_and_the_report_is_the_models(
    norm, order, epsilon, given, model_dtype
):
    mean, deviation = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    pixels = np.random.default_rng(0).normal(0.5, 0.4, (30, 3, 5, 5)).clip(1e-6, 1 - 1e-6)
    model, x = network().to(model_dtype), torch.tensor((pixels - mean) / deviation).to(given)
    low, high = -mean / deviation, (1 - mean) / deviation
    limits = {"bounds": (low.ravel(), high.ravel()), "scale": deviation.ravel(), "norm": norm}
    found = wf.nn.adversarial(model, x, epsilon=epsilon, steps=5, restarts=1, **limits)
    examples = torch.tensor(found.examples).to(given)
    changes = (examples.double() - x.double()).cpu().numpy() * deviation
    distances = np.linalg.norm(changes.reshape(30, -1), order, axis=1)
    assert 0.9 * epsilon < distances.max() <= epsilon
    np.testing.assert_allclose(found.distances, distances, rtol=1e-12)
    assert ((low <= found.examples) & (found.examples <= high)).all()
    before, after = (model(inputs.to(model_dtype)).argmax(dim=1) for inputs in (x, examples))
    assert found.predictions.tolist() == after.tolist()
    assert found.success.tolist() == (before != after).tolist()


def test_a_change_below_the_spacing_of_large_numbers_is_not_made():
    x = torch.full((1, 4), 2.0**24)
    found = wf.nn.adversarial(nn.Linear(4, 2), x, epsilon=1.5)
    assert found.distances[0] <= 1.5
    assert not found.success[0]


def test_targets_are_reached_and_known_errors_need_no_change():
    model, x = network(), torch.rand(8, 3, 5, 5)
    target = [0, 1, 2, 3] * 2
    found = wf.nn.adversarial(model, x, epsilon=2, target=target, stop_early=False)
    probabilities = model(torch.tensor(found.examples).float()).softmax(dim=1)
    assert probabilities.argmax(dim=1).tolist() == target
    np.testing.assert_allclose(found.probabilities, probabilities.amax(dim=1).tolist(), rtol=1e-4)
    wrong = wf.nn.adversarial(model, x, epsilon=1, y=(model(x).argmax(dim=1) + 1) % 4)
    assert wrong.success.all()
    assert not wrong.distances.any()


def test_restarts_leave_a_flat_spot_the_same_way_in_any_batch():
    def model(x):
        return torch.stack([x[:, 0] * 0 + 2, 10 * (x.abs() - 0.2).relu().sum(dim=1)], dim=1)

    x = torch.rand(6, 4, dtype=torch.float64) / 10
    assert not wf.nn.adversarial(model, x, epsilon=1).success.any()
    found = wf.nn.adversarial(model, x, epsilon=1, restarts=2)
    assert found.success.all()
    alone = wf.nn.adversarial(model, x[3:4], epsilon=1, restarts=2)
    np.testing.assert_array_equal(alone.examples, found.examples[3:4])


def test_the_model_and_the_inputs_stay_as_they_were():
    model, x = nn.Sequential(nn.BatchNorm2d(3), network()), torch.rand(4, 3, 5, 5)
    before, given = copy.deepcopy(model.state_dict()), x.clone()
    with torch.inference_mode():
        found = wf.nn.adversarial(model, x, epsilon=0.5)
    assert found.success.any()
    assert model.training
    assert torch.equal(x, given)
    assert all(p.grad is None and p.requires_grad for p in model.parameters())
    assert all(torch.equal(t, before[name]) for name, t in model.state_dict().items())
    assert len(wf.nn.adversarial(model, x[:0], epsilon=0.5).to_frame()) == 0
    pickle.loads(pickle.dumps(found)).plot().figure.canvas.draw()


def test_a_frame_keeps_its_index_and_columns_take_their_own_scale():
    x = pd.DataFrame({"a": [1.0, 2], "b": [100.0, 300]}, index=["u", "v"])
    options = {"epsilon": 0.1, "scale": [1, 0.01], "method": "fgsm"}
    found = wf.nn.adversarial(nn.Linear(2, 2).double(), x, **options)
    np.testing.assert_allclose(np.abs(found.examples - x), [[0.1, 10]] * 2)
    assert found.to_frame().index.tolist() == ["u", "v"]
    assert "of 2 inputs left their class by FGSM" in repr(found)
    found.plot().figure.canvas.draw()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bounds": (0, 0.5)}, r"x\[0\] lies outside"),
        ({"x": torch.full((1, 3, 5, 5), np.nan)}, "not finite"),
        ({"bounds": (1, 0)}, "must not exceed"),
        ({"bounds": 1}, "a pair"),
        ({"bounds": ([0, 0], 1)}, r"bounds has shape \(2,\)"),
        ({"scale": 0}, "positive"),
        ({"epsilon": -1}, "epsilon must be"),
        ({"target": 4}, "no class 4"),
        ({"target": 1, "y": 0}, "not both"),
        ({"model": nn.EmbeddingBag(3, 2), "x": torch.ones(1, 2).long()}, "embeddings"),
    ],
)
def test_bad_limits_are_named(change, message):
    usual = {"model": network(), "x": torch.ones(2, 3, 5, 5), "epsilon": 0.1}
    with pytest.raises(wf.WhyfastError, match=message):
        wf.nn.adversarial(**usual | change)
