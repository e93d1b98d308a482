"""Strings, dictionaries, series, and functions as targets."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

import whyfast as wf
from tests.nn import text_models

TEXTS = ["a good, zany film", "bad"]


@pytest.fixture(params=["pair", "pipeline"])
def classifier(request):
    model, tokenizer = text_models.classifier()
    if request.param == "pair":
        return (model, tokenizer), model, tokenizer
    pipeline = text_models.transformers.pipeline("text-classification", model, tokenizer=tokenizer)
    return pipeline, model, tokenizer


@pytest.mark.parametrize("method", [wf.nn.saliency, wf.nn.deeplift, wf.nn.lrp])
def test_a_word_of_a_string_gets_the_sum_of_its_tokens(classifier, method):
    given, model, tokenizer = classifier
    found = method(given, TEXTS, target="good")
    tokens = method(model, tokenizer(TEXTS, padding=True, return_tensors="pt"), target="good")
    assert list(found.tokens[0]) == ["a", "good", ",", "zany", "film", "<end>"]
    assert len(tokens.tokens[0]) == tokens.values.shape[1] > 6
    assert found.values[0, 3] == pytest.approx(tokens.values[0, 3:-2].sum())
    assert_allclose(found.values.sum(axis=1), tokens.values.sum(axis=1))
    assert_allclose(found.subwords.values, tokens.values)
    strongest = found.tokens[0][np.abs(found.values[0]).argmax()]
    assert found.reasons(1)[0][0].value == strongest
    assert "missing" not in repr(found[0].reasons())


def test_texts_are_judged_as_their_tokens_are(classifier):
    given, model, tokenizer = classifier
    x = tokenizer(TEXTS, padding=True, return_tensors="pt")
    found = wf.nn.faithfulness(given, TEXTS, wf.nn.saliency(given, TEXTS))
    assert found.to_frame().equals(
        wf.nn.faithfulness(model, x, wf.nn.saliency(model, x)).to_frame()
    )


def test_the_text_methods_take_a_network_with_its_tokenizer(classifier):
    given, model, tokenizer = classifier

    def probabilities(texts):
        return model(**tokenizer(texts, padding=True, return_tensors="pt")).logits.softmax(dim=1)

    for method in (wf.lime_text, wf.owen_text):
        found = method(given, TEXTS[0], target="good")
        assert_allclose(found.values, method(probabilities, TEXTS[0], target=1).values, atol=1e-9)
    anchor, expected = (wf.anchors_text(m, TEXTS[0]) for m in (given, probabilities))
    assert anchor.words == expected.words
    assert anchor.prediction == model.config.id2label[expected.prediction]
    with pytest.raises(wf.InputTypeError, match=r"\(model, tokenizer\)"):
        wf.lime_text(model, TEXTS[0])


def test_one_text_with_several_outputs_prints_signed_values():
    found = wf.owen_text(lambda texts: [[0, 3 - 2 * ("bad" in t)] for t in texts], "bad film")
    assert "-2" in repr(found)


def test_a_function_of_tokens_is_explained_as_its_module():
    model, tokenizer = text_models.classifier()
    x = tokenizer(TEXTS, padding=True, return_tensors="pt")
    found = wf.nn.integrated_gradients(lambda **x: model(**x).logits, x, steps=4)
    assert_allclose(found.values, wf.nn.integrated_gradients(model, x, steps=4).values, atol=1e-9)


@pytest.mark.parametrize("method", [wf.nn.saliency, wf.nn.occlusion, wf.nn.deeplift])
def test_a_function_as_target_is_explained_like_a_model_that_ends_in_it(method):
    model, x = nn.Sequential(nn.Linear(3, 4), nn.Tanh()), torch.randn(5, 3)
    found = method(model, x, target=lambda y: y[:, 0] - y[:, 2])
    assert_allclose(found.values, method(lambda x: model(x)[:, 0] - model(x)[:, 2], x).values, 1e-4)
    with pytest.raises(wf.InputError, match="a number for each input"):
        method(model, x, target=lambda y: y)


class TwoTexts(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(9, 4, padding_idx=0)

    def forward(self, query, document):
        return (self.words(query).sum(1) * self.words(document).sum(1)).sum(1)


def test_two_texts_through_one_encoder_are_told_apart():
    model, x = TwoTexts(), (torch.tensor([[1, 2]]), torch.tensor([[3, 4]]))
    products = (model.words(x[0])[0] @ model.words(x[1])[0].T).detach()
    assert_allclose(wf.nn.integrated_gradients(model, x).values[0], products.sum(1), rtol=1e-4)
    both = wf.nn.integrated_gradients(model, x, baseline=(None, None))
    assert_allclose(both.arguments["document"].values[0], products.sum(0) / 2, rtol=1e-4)


def test_two_texts_through_one_transformer_keep_their_words():
    model, tokenizer = text_models.classifier()

    class Towers(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = model.bert

        def forward(self, query, document):
            first, second = (self.encoder(**text)[0][:, 0] for text in (query, document))
            return (first * second).sum(1)

    x = tuple(tokenizer([text], return_tensors="pt") for text in ("the cat", "a dog ran"))
    found = wf.nn.integrated_gradients(Towers(), x, baseline=(None, None))
    assert found.converged.all()
    assert list(found.arguments["document_input_ids"].tokens[0])[:3] == ["a", "dog", "ran"]


def test_a_model_may_take_its_batch_as_one_dictionary():
    class Model(nn.Module):
        def forward(self, batch):
            return 3 * batch["amounts"].sum(1) + batch["ages"].sum(1)

    x = {"label": torch.zeros(2), "amounts": torch.rand(2, 3), "ages": torch.rand(2, 1)}
    x["name"] = ["a", "b"]
    assert_allclose(wf.nn.gradient_x_input(Model(), x).values, 3 * x["amounts"], rtol=1e-6)
    both = wf.nn.integrated_gradients(Model(), x, baseline={"amounts": 0, "ages": 0})
    assert_allclose(both.arguments["ages"].values, x["ages"], rtol=1e-5)


@pytest.mark.parametrize("shape", [(40, 3), (3, 40), (48, 10)])
def test_occlusion_finds_the_one_step_and_feature_that_matter(shape):
    cell = tuple(35 if side > 35 else 1 for side in shape)
    expected = np.zeros(shape)
    expected[cell] = 2
    found = wf.nn.occlusion(lambda x: 2 * x[:, *cell], torch.ones(1, *shape))
    assert_allclose(found.values[0], expected)


def test_a_series_is_drawn_with_its_times_and_feature_names():
    days = pd.date_range("2024-03-01", periods=12)
    frame = pd.DataFrame(np.arange(24.0).reshape(12, 2), days, ["rain", "wind"])
    explain = partial(wf.nn.integrated_gradients, lambda x: x[:, 5, 1])
    found = explain([frame, frame[["wind", "rain"]]], baseline=frame[["wind", "rain"]] - 1)
    top = found[1].to_frame().sort_values("value").iloc[-1]
    assert (top["time"], top["feature"], top["value"]) == (days[5], "wind", pytest.approx(1))
    ax = found[0].plot()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["rain", "wind"]
    assert ax.get_xticklabels()[0].get_text() == "2024-03-01"
    assert_allclose(ax.images[0].get_array(), found.values[0].T)


def test_a_bottlenecks_values_are_named_by_its_concepts():
    model = wf.nn.ConceptBottleneck(nn.Linear(2, 2), concepts=["red", "blue"], classes=2)
    x, concepts = torch.rand(8, 2), torch.randint(2, (8, 2))
    model.fit(x, concepts, concepts[:, 0], epochs=1)
    found = wf.nn.saliency(model, x, layer="bottleneck")
    assert list(found.feature_names) == ["red", "blue"]
    with pytest.raises(wf.InputError, match="the axes are"):
        found.keeping([1])
