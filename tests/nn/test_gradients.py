"""Gradient methods against closed forms and definitions."""

import numpy as np
import pytest
import torch
from torch import nn

import whyfast as wf


def mlp(activation=nn.ReLU, seed=0):
    torch.manual_seed(seed)
    layers = [nn.Linear(5, 16), activation(), nn.Linear(16, 16), activation(), nn.Linear(16, 3)]
    return nn.Sequential(*layers).double()


def rows(count=6, seed=1):
    return torch.tensor(np.random.default_rng(seed).normal(size=(count, 5)) * 3)


def array(tensor):
    return tensor.detach().cpu().numpy()


def riemann(model, x, baseline, target, steps=4000):
    shares = (torch.arange(steps, dtype=x.dtype)[:, None, None] + 0.5) / steps
    points = (baseline + shares * (x - baseline)).requires_grad_()
    (gradients,) = torch.autograd.grad(model(points)[..., target].sum(), points)
    return array(gradients.mean(dim=0) * (x - baseline))


def test_a_linear_network_gives_its_weights():
    model, x, background = nn.Linear(5, 3).double(), rows(), rows(7, seed=2)
    weights = np.tile(array(model.weight[2]), (len(x), 1))
    expected = {
        wf.nn.saliency(model, x, target=2): weights,
        wf.nn.saliency(model, x, target=2, kind="absolute"): abs(weights),
        wf.nn.saliency(model, x, target=2, kind="squared"): weights**2,
        wf.nn.smoothgrad(model, x, target=2): weights,
        wf.nn.gradient_x_input(model, x, target=2): weights * array(x),
        wf.nn.integrated_gradients(model, x, target=2, baseline=1): weights * array(x - 1),
        wf.nn.expected_gradients(model, x, target=2, background=background): weights
        * array(x - background.mean(dim=0)),
    }
    for found, truth in expected.items():
        np.testing.assert_allclose(found.values, truth, atol=1e-12, err_msg=found.method)
        np.testing.assert_allclose(found.predictions, array(model(x)[:, 2]), atol=1e-12)


def test_saliency_of_a_probability_equals_finite_differences():
    model, x = mlp(nn.Tanh), rows()
    found = wf.nn.saliency(model, x, target=1, output="probability")
    steps = 1e-6 * torch.eye(5, dtype=x.dtype)
    above, below = (model(x[:, None] + step).softmax(dim=2)[..., 1] for step in (steps, -steps))
    np.testing.assert_allclose(found.values, array(above - below) / 2e-6, atol=1e-8)


@pytest.mark.parametrize("ending", [nn.Softmax(dim=1), nn.LogSoftmax(dim=1)])
def test_a_probability_is_not_squashed_twice(ending):
    model, asked = mlp(), {"target": 1, "output": "probability"}
    found = wf.nn.saliency(nn.Sequential(model, ending), rows(), **asked)
    np.testing.assert_allclose(found, wf.nn.saliency(model, rows(), **asked), atol=1e-12)


def test_a_smooth_network_is_integrated_to_many_digits_in_few_steps():
    model, x = mlp(nn.Tanh), rows() / 3
    found = wf.nn.integrated_gradients(model, x, target=0)
    np.testing.assert_allclose(found.values, riemann(model, x, 0 * x, 0), atol=1e-6)
    assert found.model_rows <= 20 * len(x)


@pytest.mark.parametrize("seed", range(5))
def test_integrated_gradients_add_up_and_approach_the_integral(seed):
    model, x, baseline = mlp(seed=seed), rows(20, seed), rows(20, seed + 100)
    found = wf.nn.integrated_gradients(model, x, target=1, baseline=baseline, max_steps=10**5)
    rise = array(model(x) - model(baseline))[:, 1]
    assert found.converged.all()
    assert (abs(found.values.sum(axis=1) - rise) <= 0.01 * abs(rise)).all()
    np.testing.assert_allclose(found.gaps, found.values.sum(axis=1) - rise, atol=1e-12)
    truth = riemann(model, x, baseline, 1)
    assert np.linalg.norm(found.values - truth) < 0.03 * np.linalg.norm(truth)


def test_a_step_that_even_spacing_misses_is_found():
    def cliff(x):
        return torch.sigmoid(2000 * (x[:, 0] + 2 * x[:, 1] - 0.77))

    x = torch.ones(1, 2, dtype=torch.float64)
    assert not wf.nn.integrated_gradients(cliff, x, steps=50).converged[0]
    found = wf.nn.integrated_gradients(cliff, x)
    np.testing.assert_allclose(found.values, [[1 / 3, 2 / 3]], rtol=0.01)


def test_a_jump_has_no_gradient_and_is_reported_within_the_steps():
    found = wf.nn.integrated_gradients(
        lambda x: x[:, 0] + x[:, 1].round(), torch.ones(1, 2), max_steps=100
    )
    assert not found.converged[0]
    assert found.gaps[0] == pytest.approx(-1, abs=1e-5)
    assert found.model_rows <= 102
    assert "not converged" in repr(found)


def test_a_network_without_biases_needs_no_refinement_at_its_kink():
    model = nn.Sequential(nn.Linear(5, 9, bias=False), nn.ReLU(), nn.Linear(9, 1, bias=False))
    found = wf.nn.integrated_gradients(model, rows())
    np.testing.assert_allclose(found.values, wf.nn.gradient_x_input(model, rows()), atol=1e-5)


def test_a_layers_values_are_those_of_the_network_after_it():
    model, x = mlp(nn.Tanh), rows()
    found = wf.nn.integrated_gradients(model, x, target=0, layer="1", steps=64)
    truth = riemann(model[2:], model[:2](x).detach(), model[:2](0 * x).detach(), 0)
    np.testing.assert_allclose(found.values, truth, atol=1e-7)


def test_a_unit_can_be_the_target():
    model, x = mlp(), rows()
    found = wf.nn.saliency(model, x, target=wf.nn.Unit("0", 3))
    np.testing.assert_allclose(found.values, np.tile(array(model[0].weight[3]), (6, 1)))


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.places, self.words = nn.Embedding(4, 3), nn.Embedding(9, 3, padding_idx=8)
        self.head = nn.Linear(3, 1)

    def forward(self, ids, mask):
        places = self.places(torch.arange(4, device=ids.device).expand(len(ids), 4))
        return (self.head(places + self.words(ids))[..., 0] * mask).sum(dim=1)


def test_tokens_are_explained_through_their_own_embedding_from_padding():
    model = Reader()
    ids, mask = torch.tensor([[1, 2, 3, 4], [5, 5, 0, 7]]), torch.tensor([[1.0] * 4, [1, 1, 1, 0]])
    worths = array((model.words(ids) @ model.head.weight[0]) * mask)
    for x in ((ids, mask), {"ids": ids, "mask": mask}):
        np.testing.assert_allclose(wf.nn.integrated_gradients(model, x).values, worths, atol=1e-5)
    found = wf.nn.expected_gradients(model, (ids, mask), background=torch.full((2, 4), 8))
    np.testing.assert_allclose(found.values, worths, atol=1e-5)
    np.testing.assert_allclose(found.gaps, 0, atol=1e-5)


def test_smoothgrad_estimates_the_gradient_of_the_blurred_function():
    # Blurring sin by a Gaussian scales it by exp(−σ²/2).
    x = rows(300)
    found = wf.nn.smoothgrad(lambda x: x.sin().sum(dim=1), x, sigma=0.8, samples=64)
    misses = (found.values - array(x.cos()) * np.exp(-0.32)) / found.standard_errors
    assert 0.87 < (abs(misses) < 2.36).mean() < 0.99


def test_smoothgrads_noise_is_a_fraction_of_each_inputs_range():
    x = torch.tensor([[0.0, 10.0], [0.0, 1.0]])
    found = wf.nn.smoothgrad(lambda x: x[:, 0] ** 2 / 2, x, kind="squared", samples=4000)
    np.testing.assert_allclose(found.values[:, 0], [1.5**2, 0.15**2], rtol=0.1)


def test_expected_gradients_cover_the_mean_of_integrated_gradients():
    model, x, background = mlp(nn.Tanh), rows(40), rows(12, seed=5)
    found = wf.nn.expected_gradients(model, x, background=background, target=2)
    truth = np.mean([riemann(model, x, row, 2, 200) for row in background], axis=0)
    assert (abs(found.values - truth) < 2.36 * found.standard_errors).mean() > 0.9
    assert np.linalg.norm(found.values - truth) < 0.15 * np.linalg.norm(truth)
    np.testing.assert_allclose(found.base_values, model(background)[:, 2].mean().item())
