"""Gradient methods beside captum, and on pretrained networks."""

import numpy as np
import pytest
import torch
from captum import attr

import whyfast as wf
from benches import networks

TIGER_CAT, TABBY, EGYPTIAN_CAT = 282, 281, 285


def assert_agrees(ours, theirs):
    expected = theirs.detach().numpy()
    np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


def test_values_agree_with_captums():
    model = networks.cnn.__wrapped__().double()
    x = networks.noise(3, 3, 32, 32).double().requires_grad_()
    asked = {"target": [1, 4, 7]}
    assert_agrees(
        wf.nn.saliency(model, x, kind="absolute", **asked),
        attr.Saliency(model).attribute(x, **asked),
    )
    assert_agrees(
        wf.nn.gradient_x_input(model, x, **asked), attr.InputXGradient(model).attribute(x, **asked)
    )
    assert_agrees(
        wf.nn.integrated_gradients(model, x, baseline=0.5, steps=20, **asked),
        attr.IntegratedGradients(model).attribute(x, 0.5, n_steps=20, **asked),
    )
    assert_agrees(
        wf.nn.grad_cam(model, x, **asked).coarse,
        attr.LayerGradCam(model, model[4]).attribute(x, relu_attributions=True, **asked)[:, 0],
    )


def test_integrated_gradients_add_up_on_resnet(resnet, cat):
    found = wf.nn.integrated_gradients(resnet, cat)
    assert found.target in (TIGER_CAT, TABBY, EGYPTIAN_CAT)
    with torch.no_grad():
        rise = (resnet(cat) - resnet(0 * cat))[0, found.target].item()
    assert found.values.sum() == pytest.approx(rise, rel=0.01)
    assert found.model_rows < 200


def test_grad_cam_finds_the_cat_beside_a_cup(resnet, cat):
    both, espresso = torch.cat([cat, networks.photograph("coffee")], dim=3), 967

    def share_on_cat(**options):
        coarse = wf.nn.grad_cam(resnet, both, **options).coarse[0]
        return coarse[:, :7].sum() / coarse.sum()

    assert share_on_cat(target=TABBY) > 0.8
    assert share_on_cat(target=espresso) < 0.2
    assert share_on_cat(target=espresso, counterfactual=True) > 0.5


def test_distilberts_tokens_add_up_and_agree_with_captums(distilbert, tokenizer):
    x = tokenizer(["A dull, tiresome film.", "I loved it"], padding=True, return_tensors="pt")
    found = wf.nn.integrated_gradients(distilbert, x, target="POSITIVE")
    assert found.converged.all()
    assert found.values.shape == x.input_ids.shape
    assert found.tokens[0].texts[found.values[0].argmin()] in ("dull", "tires")
    assert found.tokens[1].texts[found.values[1].argmax()] == "loved"
    assert (
        "".join(wf.plot.Passage.of(found[0], None).pieces) == "[CLS] a dull, tiresome film. [SEP]"
    )
    assert ">loved<" in found._repr_html_()

    peer = attr.LayerIntegratedGradients(
        lambda ids, mask: distilbert(ids, mask).logits, distilbert.get_input_embeddings()
    )
    baseline = x.input_ids * (x.input_ids <= tokenizer.sep_token_id)
    theirs = peer.attribute(x.input_ids, baseline, 1, (x.attention_mask,), n_steps=8)
    assert_agrees(wf.nn.integrated_gradients(distilbert, x, target=1, steps=8), theirs.sum(dim=2))
