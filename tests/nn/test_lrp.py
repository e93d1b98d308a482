import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

import whyfast as wf
from whyfast.errors import InputError, InputTypeError, ModelError


def array(tensor):
    return tensor.detach().cpu().numpy()


def dense(*widths, bias=True):
    layers = []
    for before, after in zip(widths, widths[1:], strict=False):  # noqa: RUF007
        layers += [nn.Linear(before, after, bias=bias), nn.ReLU()]
    return nn.Sequential(*layers[:-1]).double()


def rows(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def shared_out(rule, a, w, b, relevance, low=None, high=None):
    """One layer's rule as its paper has it, on the matrix z of contributions (outputs, inputs)."""
    name, constant = rule
    z = w * a
    if name == "epsilon":
        total = z.sum(axis=1) + b
        total = total + constant * np.where(total >= 0, 1, -1)
    elif name == "gamma":
        sign = np.sign(z.sum(axis=1) + b)
        z = z * (1 + constant * (z * sign[:, None] > 0))
        total = z.sum(axis=1) + b * (1 + constant * (b * sign > 0))
    else:
        z = z.clip(min=0) if name == "z_plus" else z - low * w.clip(min=0) - high * w.clip(max=0)
        total = z.sum(axis=1)
    return np.divide(relevance, total, where=total != 0, out=np.zeros_like(total)) @ z


def by_matrices(model, x, target, rules, **bounds):
    """LRP for a sequence of linear layers and activations, each layer read off as a matrix."""
    steps, a = [], x[None]
    for part in model:
        if isinstance(part, nn.Linear | nn.modules.conv._ConvNd):
            w = torch.autograd.functional.jacobian(part, a).reshape(-1, a.numel())
            steps.append((array(a).ravel(), array(w), array(part(torch.zeros_like(a))).ravel()))
        a = part(a)
    relevance = array(a[0]) * (np.arange(a.shape[1]) == target)
    for rule, step in reversed([*zip(rules, steps, strict=True)]):
        relevance = shared_out(rule, *step, relevance, **bounds)
    return relevance.reshape(x.shape)


def convolutional(axes, middle=nn.ReLU):
    kind = getattr(nn, f"Conv{axes}d")
    layers = [kind(2, 4, 2, padding=1), middle(), kind(4, 2, 2, stride=2, groups=2), middle()]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(2 * 2**axes, 3))
    return model.double(), rows(4, 2, *[3] * axes)


def with_statistics(model):
    for norm in model.modules():
        if isinstance(norm, nn.modules.batchnorm._BatchNorm):
            for values in (norm.weight, norm.bias, norm.running_mean):
                nn.init.normal_(values)
            nn.init.uniform_(norm.running_var, 0.5, 2)
    return model.double().eval()


class Residual(nn.Module):
    def __init__(self, bias):
        super().__init__()
        self.stem, self.inner = (nn.Conv2d(n, 8, 3, padding=1, bias=bias) for n in (2, 8))
        self.norm = nn.BatchNorm2d(8) if bias else nn.Identity()
        self.head = nn.Linear(32, 3, bias=bias)

    def forward(self, x):
        x = nn.functional.max_pool2d(self.stem(x).relu(), 3, 2, 1)
        out = self.norm(self.inner(x))
        out += x
        return self.head(nn.functional.avg_pool2d(out.relu_(), 2).flatten(1))


EPSILON, GAMMA, Z_PLUS, BOX = ("epsilon", 0.1), ("gamma", 0.5), ("z_plus", 0), ("box", 0)
PRESETS = {
    "epsilon": [EPSILON] * 3,
    "gamma": [GAMMA] * 3,
    "z_plus": [Z_PLUS] * 3,
    "composite": [GAMMA, GAMMA, EPSILON],
    "deep_taylor": [BOX, Z_PLUS, Z_PLUS],
}


def test_a_linear_model_gives_weight_times_input():
    model, x = nn.Linear(5, 2).double(), rows(4, 5)
    found = wf.nn.lrp(model, x, target=1, epsilon=0)
    assert_allclose(found.values, array(x * model.weight[1]))
    assert_allclose(found.gaps, -model.bias[1].item())


@pytest.mark.parametrize("middle", [nn.ReLU, nn.Tanh])
@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("rule", PRESETS)
def test_each_rule_equals_its_matrix_formula(rule, axes, middle):
    (model, x), targets = convolutional(axes, middle), [0, 1, 2, 0]
    bounds = {"bounds": (-5, 6)} if rule == "deep_taylor" else {}
    found = wf.nn.lrp(model, x, target=targets, rule=rule, epsilon=0.1, gamma=0.5, **bounds)
    for row, target, values in zip(x, targets, found.values, strict=True):
        expected = by_matrices(model, row, target, PRESETS[rule], low=-5, high=6)
        assert_allclose(values, expected, atol=1e-12)


def test_rules_go_by_layer_and_the_innermost_counts():
    flat, x = dense(5, 8, 8, 8, 2), rows(1, 5)
    model = nn.Sequential(flat[:2], flat[2:6], flat[6])
    rules = {"1": "z_plus", flat[4]: ("gamma", 2.0), "0": "gamma"}
    found = wf.nn.lrp(model, x, target=0, rule="epsilon", rules=rules, epsilon=0.1, gamma=0.5)
    expected = by_matrices(flat, x[0], 0, [GAMMA, Z_PLUS, ("gamma", 2.0), EPSILON])
    assert_allclose(found.values[0], expected, atol=1e-12)
    assert not any(part._forward_hooks or part._forward_pre_hooks for part in model.modules())


@pytest.mark.parametrize("rule", PRESETS)
def test_relevance_is_conserved_without_biases(rule):
    model, x = Residual(bias=False).double(), rows(5, 2, 8, 8)
    found = wf.nn.lrp(model, x, rule=rule, epsilon=0, batch_size=2)
    assert_allclose(found.values.sum(axis=(1, 2, 3)), array(model(x).amax(dim=1)))


def test_deep_taylor_is_positive_and_conserved_across_batch_norm_and_a_residual():
    model, x = with_statistics(Residual(bias=True)), rows(5, 2, 8, 8)
    model.head.bias.data += 5
    found = wf.nn.lrp(model, x, rule="deep_taylor")
    assert (found.values >= 0).all()
    assert_allclose(found.values.sum(axis=(1, 2, 3)), array(model(x).amax(dim=1)))


@pytest.mark.parametrize("rule", PRESETS)
def test_batch_norm_equals_the_layer_with_it_fused_in(rule):
    plain, x = convolutional(2)
    norms = [with_statistics(nn.BatchNorm2d(n)) for n in (4, 2)]
    normed = nn.Sequential(plain[0], norms[0], *plain[1:3], norms[1], *plain[3:]).eval()
    fused = copy.deepcopy(plain)
    for i, norm in zip((0, 2), norms, strict=True):
        fused[i] = nn.utils.fuse_conv_bn_eval(plain[i], norm)
    found, expected = (wf.nn.lrp(m, x, rule=rule, epsilon=0.1).values for m in (normed, fused))
    assert_allclose(found, expected, atol=1e-12)


def test_bounds_pass_through_the_models_own_normalisation():
    model, x = dense(6, 8, 2), torch.rand(3, 2, 3, dtype=torch.float64)
    inside = wf.nn.lrp(
        lambda x: model((x.flatten(1) - 0.5) / -0.25), x, rule="deep_taylor", bounds=(0, 1)
    )
    outside = wf.nn.lrp(model, (x.flatten(1) - 0.5) / -0.25, rule="deep_taylor", bounds=(-2, 2))
    assert_allclose(inside.values.reshape(3, 6), outside.values)


def test_a_last_sigmoid_is_left_out():
    model, x = dense(5, 8, 3), rows(5, 5)
    found = wf.nn.lrp(nn.Sequential(model, nn.Sigmoid()), x, batch_size=2)
    assert_allclose(found.values, wf.nn.lrp(model, x).values)
    assert_allclose(found.predictions, array(model(x).amax(dim=1)))
    assert found.output == "logit"


@pytest.mark.parametrize("last", [nn.Softmax(1), nn.LogSoftmax(1)])
def test_what_shifts_all_logits_of_a_last_softmax_gets_no_relevance(last):
    x = torch.tensor([[2.0, 3.0]], dtype=torch.float64)
    weights = torch.tensor([[4.0, 1.0, 1.0], [9.0, 9.0, 9.0]], dtype=torch.float64)
    for model in (lambda x: last(x @ weights), lambda x: last(x @ weights)[:, 0]):
        found = wf.nn.lrp(model, x)
        assert_allclose(found.values, [[2 * (4 - 2), 0]], atol=1e-5)
        assert_allclose(found.predictions, [4])
        assert found.output == "centred_logit"


@pytest.mark.parametrize("last", [nn.Softmax(2), nn.LogSoftmax(2)])
def test_a_language_model_is_explained_the_same_with_a_last_softmax(last):
    model, tokens = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9)), torch.tensor([[1, 5, 2]])
    found = wf.nn.lrp(nn.Sequential(model, last), tokens, target=3)
    assert_allclose(found.values, wf.nn.lrp(model, tokens, target=3).values, atol=1e-5)
    assert found.output == "centred_logit"


@pytest.mark.parametrize("mask", [-np.inf, -1e9])
def test_a_masked_class_is_left_out_of_the_mean_logit(mask):
    model, x = dense(5, 8, 4), rows(5, 5)
    is_masked = torch.tensor([False, False, False, True])
    found = wf.nn.lrp(lambda x: model(x).masked_fill(is_masked, mask).softmax(1), x)
    expected = wf.nn.lrp(lambda x: model(x)[:, :3].softmax(1), x)
    assert_allclose(found.values, expected.values)
    assert_allclose(found.predictions, expected.predictions)


def test_a_gate_takes_no_relevance_and_equal_factors_take_half():
    x = torch.tensor([[2.0, 3.0]], dtype=torch.float64)
    gated = wf.nn.lrp(lambda x: x[:, 0] * (1 - x[:, 1].sigmoid()), x)
    assert_allclose(gated.values, [[2 / (1 + np.exp(3)), 0]])
    assert_allclose(wf.nn.lrp(lambda x: x[:, 0] * x[:, 1], x).values, [[3, 3]])


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_without_biases_conserves_relevance(kind):
    layer, x = kind(3, 4, 2, bias=False, batch_first=True).double(), rows(2, 5, 3)
    found = wf.nn.lrp(lambda x: layer(x)[0][:, -1], x, target=2, epsilon=0)
    assert_allclose(found.values.sum(axis=(1, 2)), array(layer(x)[0][:, -1, 2]))


def test_a_transformer_without_biases_conserves_the_relevance_of_tokens():
    encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, bias=False)
    model = nn.Sequential(nn.Embedding(9, 8), encoder, nn.Flatten(), nn.Linear(32, 2, bias=False))
    tokens = torch.randint(9, (3, 4))
    found = wf.nn.lrp(model.double().eval(), tokens, target=0, epsilon=0)
    assert_allclose(found.values.sum(axis=1), array(model(tokens)[:, 0]))


@pytest.mark.parametrize("rule", ["epsilon", "gamma", "z_plus"])
def test_values_equal_captums_on_positive_inputs_without_biases(rule):
    captum = pytest.importorskip("captum.attr")
    from captum.attr._utils import lrp_rules

    layers = [
        nn.Conv2d(2, 8, 3, bias=False),
        nn.ReLU(),
        nn.AvgPool2d(2),
        nn.Conv2d(8, 8, 2, bias=False),
    ]
    model, x = nn.Sequential(*layers, nn.ReLU()).double(), rows(3, 2, 6, 6).abs()
    model.register_forward_hook(lambda _, __, output: output.flatten(1))
    found = wf.nn.lrp(model, x, rule=rule, epsilon=1e-9)
    kinds = {"epsilon": "EpsilonRule", "gamma": "GammaRule", "z_plus": "Alpha1_Beta0_Rule"}
    for i in (0, 3):
        model[i].rule = getattr(lrp_rules, kinds[rule])()
    expected = captum.LRP(model).attribute(x.requires_grad_(), target=found.targets.tolist())
    assert_allclose(found.values, array(expected), atol=1e-7)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"rule": "alpha"}, InputError, "rule must be one of"),
        ({"gamma": -1}, InputError, "gamma must be finite"),
        ({"rules": ["0"]}, InputTypeError, "must map layers"),
        ({"rules": {"9": "gamma"}}, InputError, "no layer '9'"),
        ({"rules": {"1": "gamma"}}, InputError, "applies no weights"),
        ({"rules": {"0": ("z_plus", 1)}}, InputError, "The rule for '0'"),
        ({"bounds": 3}, InputError, "lowest, highest"),
        ({"bounds": (0, 1)}, InputError, "hold x"),
    ],
)
def test_bad_options_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        wf.nn.lrp(dense(5, 8, 2), rows(3, 5), **options)


def test_weights_that_pass_for_activations_are_refused():
    weights = nn.Linear(5, 2).double().weight.T
    with pytest.raises(ModelError, match="Detach that tensor"):
        wf.nn.lrp(lambda x: x @ weights, rows(3, 5))


def test_a_broken_weight_is_an_error_and_not_zero_relevance():
    model = dense(5, 8, 2)
    model[2].bias.data[:] = torch.nan
    with pytest.raises(ModelError, match="NaN"):
        wf.nn.lrp(model, rows(3, 5), rule="gamma")
