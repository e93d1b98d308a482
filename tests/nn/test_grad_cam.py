import numpy as np
import pytest
import torch
from torch import nn

import whyfast as wf


def test_grad_cam_of_a_pooled_linear_head_is_its_class_activation_map():
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3, stride=2),
        nn.AdaptiveAvgPool2d(1),
        nn.Conv2d(4, 3, 1),
        nn.Flatten(),
    )
    x = torch.randn(2, 2, 9, 11)
    maps = torch.einsum("c,nchw->nhw", model[2].weight[1].flatten(), model[0](x)).detach() / 20
    found = wf.nn.grad_cam(model, x, target=1)
    against = wf.nn.grad_cam(model, x, target=1, counterfactual=True)
    np.testing.assert_allclose(found.coarse, maps.clip(0), atol=1e-5)
    np.testing.assert_allclose(against.coarse, (-maps).clip(0), atol=1e-5)
    assert found.values.shape == x.shape


def test_grad_cam_sees_a_convolution_before_the_relu_that_overwrites_it():
    def network(inplace):
        torch.manual_seed(0)
        return nn.Sequential(nn.Conv1d(1, 3, 3), nn.ReLU(inplace), nn.Flatten(), nn.Linear(18, 2))

    x = torch.randn(3, 1, 8)
    found, expected = (wf.nn.grad_cam(network(i), x, layer="0").values for i in (True, False))
    np.testing.assert_array_equal(found, expected)


def test_grad_cam_takes_the_convolution_that_runs_last_however_they_are_defined():
    class Backwards(nn.Module):
        def __init__(self):
            super().__init__()
            self.late, self.early, self.idle = (nn.Conv1d(2, 2, 3) for _ in range(3))

        def forward(self, x):
            return self.late(self.early(x).tanh()).flatten(1)

    model, x = Backwards(), torch.randn(3, 2, 8)
    expected = wf.nn.grad_cam(model, x, layer="late").coarse
    np.testing.assert_array_equal(wf.nn.grad_cam(model, x).coarse, expected)
    del model.idle
    np.testing.assert_array_equal(wf.nn.grad_cam(model, x).coarse, expected)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.main, self.shortcut = nn.Conv2d(3, 4, 3, 2, 1), nn.Conv2d(3, 4, 1, 2)

    def forward(self, x):
        return (self.main(x) + self.shortcut(x)).relu()


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def by_definition(maps, head):
    maps = maps.detach().requires_grad_()
    (slopes,) = torch.autograd.grad(head(maps)[:, 0].sum(), maps)
    return (slopes.mean(dim=(2, 3), keepdim=True) * maps).sum(dim=1).relu().detach()


def test_the_default_is_a_whole_block_before_any_pooling():
    model = nn.Sequential(Residual(), nn.MaxPool2d(2), nn.Dropout(), nn.Flatten(), nn.Linear(16, 2))
    x = torch.randn(3, 3, 8, 8)
    found = wf.nn.grad_cam(model.eval(), x, target=0)
    assert found.layer == "0"
    assert "layer: 0" in repr(found)
    np.testing.assert_allclose(found.coarse, by_definition(model[0](x), model[1:]), atol=1e-6)


def test_a_default_layer_that_is_overwritten_keeps_its_own_output():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), Apply(lambda x: x.relu_().mean(dim=(2, 3))))
    x = torch.randn(2, 3, 6, 6)
    expected = by_definition(model[0](x), lambda maps: model[1](maps.clone()))
    np.testing.assert_allclose(wf.nn.grad_cam(model, x, target=0).coarse, expected, atol=1e-6)


@pytest.mark.parametrize("layer", [None, "2"])
def test_channels_may_come_last_in_a_layer_and_in_the_input(layer):
    model = nn.Sequential(
        Apply(lambda x: x.movedim(3, 1)),
        nn.Sequential(nn.Conv2d(3, 4, 2, 2), Apply(lambda x: x.movedim(1, 3))),
        nn.Linear(4, 5),
        Apply(lambda x: x.square().mean(dim=(1, 2))),
    )
    x = torch.randn(2, 8, 12, 3)
    found = wf.nn.grad_cam(model, x, target=0, layer=layer)
    expected = by_definition(model[:3](x).movedim(3, 1), lambda m: model[3](m.movedim(1, 3)))
    np.testing.assert_allclose(found.coarse, expected, atol=1e-6)
    np.testing.assert_array_equal(found.values[..., 0], found.values[..., 2])


def test_a_transformer_is_mapped_where_its_patches_still_reach_the_class_token():
    def with_class_token(maps):
        return nn.functional.pad(maps.flatten(2).mT, (0, 0, 1, 0), value=1.0)

    blocks = [nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True) for _ in range(2)]
    head = Apply(lambda tokens: tokens[:, 0])
    model = nn.Sequential(nn.Conv2d(3, 8, 4, 4), Apply(with_class_token), *blocks, head)
    x = torch.randn(2, 3, 8, 12)
    tokens = model[:3](x)
    expected = by_definition(
        tokens[:, 1:].mT.unflatten(2, (2, 3)),
        lambda maps: model[3:](torch.cat([tokens[:, :1], maps.flatten(2).mT], dim=1)),
    )
    found = wf.nn.grad_cam(model, x, target=0)
    assert found.layer == "2"
    np.testing.assert_allclose(found.coarse, expected, atol=1e-6)
    with pytest.raises(wf.InputError, match="only its class token"):
        wf.nn.grad_cam(model, x, layer="3")


def test_the_keys_of_an_attention_pool_are_no_feature_map():
    class Pool(nn.Module):
        def __init__(self):
            super().__init__()
            self.key_norm = nn.LayerNorm(2)

        def forward(self, maps):
            keys, values = maps.flatten(2).unflatten(1, (2, 2, 2)).mT.unbind(1)
            return (self.key_norm(keys).softmax(dim=2) * values).sum(dim=(1, 2))

    found = wf.nn.grad_cam(nn.Sequential(nn.Conv2d(3, 8, 2, 2), Pool()), torch.randn(1, 3, 8, 8))
    assert (found.layer, found.coarse.shape) == ("0", (1, 4, 4))


def test_an_image_without_its_batch_axis_is_named():
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)
    )
    with pytest.raises(wf.InputError, match=r"x\[None\]"):
        wf.nn.grad_cam(model, torch.rand(3, 16, 16))
