"""The defaults on small pretrained transformers and on ConvNeXt."""

from functools import partial

import numpy as np
import pytest
import timm
import torch
from captum import attr
from numpy.testing import assert_allclose
from skimage import data, transform
from transformers import pipeline

import whyfast as wf
from benches import networks

EGYPTIAN_CAT, ESPRESSO = 285, 967
COPIES = {
    "Jensen": "Dr. Jensen entered the room. Everyone greeted Dr.",
    "banana": "The secret word is banana. Remember, the secret word is",
    "Lisbon": "Anna flew to Lisbon on Monday. She had always wanted to visit",
    "Maria": "My sister is called Maria. I wrote a letter that began: Dear",
}
CONTEXT = [
    "The market opens at dawn.",
    "The old bridge is made of stone.",
    "The keeper of the lighthouse is named Helena.",
    "In winter the mail arrives by boat.",
]


def top_word(words, values):
    return words[np.argmax(values)]


@pytest.mark.parametrize("method", [wf.nn.occlusion, wf.nn.lrp])
def test_the_word_that_is_copied_ranks_first(method):
    targets = [f" {word}" for word in COPIES]
    found = method(networks.language_model(), list(COPIES.values()), target=targets)
    tops = map(top_word, found.tokens, found.values)
    assert sum(top == word for top, word in zip(tops, COPIES, strict=True)) >= 3


@pytest.mark.parametrize("method", ["ablation", "lrp"])
def test_a_generated_word_is_traced_to_the_one_that_it_copies(method):
    explain = partial(wf.nn.generation, *networks.language_model(), method=method)
    found = {word: explain(prompt, f" {word}") for word, prompt in COPIES.items()}
    assert sum(top_word(g.sources, g.totals) == word for word, g in found.items()) >= 3


@pytest.mark.parametrize("method", ["ablation", "owen"])
@pytest.mark.parametrize(
    ("name", "question"),
    [
        ("distilbert/distilgpt2", "The name of the keeper is"),
        ("google/flan-t5-small", "Who keeps the lighthouse?"),
    ],
)
def test_the_planted_sentence_ranks_first(name, question, method):
    prompt, options = " ".join([*CONTEXT, question]), {"by": "sentence", "max_new_tokens": 2}
    found = wf.nn.generation(*networks.language_model(name), prompt, method=method, **options)
    assert found.sources == (*CONTEXT, question)
    assert top_word(found.sources, found[:, "Helena"].totals) == CONTEXT[2]


def test_a_contrast_finds_the_word_that_decides_the_pronoun():
    prompt = "The old woman sat down because"
    found = wf.nn.generation(*networks.language_model(), prompt, " she", contrast=" he")
    assert top_word(found.sources, found.totals) == "woman"


def test_ablation_equals_captums():
    (model, tokenizer), prompt = networks.language_model(), COPIES["Jensen"]
    peer = attr.LLMAttribution(attr.FeatureAblation(model), tokenizer)
    with torch.no_grad():
        theirs = peer.attribute(
            attr.TextTokenInput(prompt, tokenizer), " Jensen warmly", forward_in_tokens=False
        )
    ours = wf.nn.generation(model, tokenizer, prompt, " Jensen warmly", by="token", mask=0)
    assert_allclose(ours.values, theirs.token_attr.T, atol=2e-3)


@pytest.mark.parametrize(
    ("name", "least"),
    [("convnext_tiny.fb_in1k", 0.8), ("vit_tiny_patch16_224.augreg_in21k_ft_in1k", 0.6)],
)
def test_default_grad_cam_lies_on_the_object(name, least):
    scene = transform.resize(np.stack([data.grass()] * 3, axis=-1), (224, 224))
    scene[:112, :112] = transform.resize(data.chelsea()[:, 75:375], (112, 112))
    scene[112:, 112:] = transform.resize(data.coffee()[:, 100:500], (112, 112))
    model = timm.create_model(name, pretrained=True)
    x = (scene - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
    found = wf.nn.grad_cam(
        model, np.stack([x.transpose(2, 0, 1)] * 2), target=[EGYPTIAN_CAT, ESPRESSO]
    )
    cat, cup = found.values[:, 0]
    assert cat[:112, :112].sum() > least * cat.sum()
    assert cup[112:, 112:].sum() > least * cup.sum()


def test_a_pipeline_explains_strings_by_word(distilbert, tokenizer):
    sentiment, text = (
        pipeline("text-classification", distilbert, tokenizer=tokenizer),
        "A tiresome film",
    )
    found = wf.nn.deeplift(sentiment, text)
    assert found.target == "NEGATIVE"
    assert found.reasons(1)[0][0].value == "tiresome"
    words = wf.owen_text(sentiment, text, target="NEGATIVE")
    assert top_word(words.feature_names, words.values) == "tiresome"
    assert words.predictions == pytest.approx(sentiment(text)[0]["score"], abs=1e-5)


def test_a_sentence_embedding_explains_its_similarity_to_a_text():
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    text, query = "Yesterday a kitten slept there", "cat"
    found = wf.nn.integrated_gradients(model, text, target=query)
    vectors = model.encode([text, query], normalize_embeddings=True)
    assert found.predictions[0] == pytest.approx(vectors[0] @ vectors[1], abs=1e-4)
    assert top_word(found.tokens[0], found.values[0]) == "kitten"
