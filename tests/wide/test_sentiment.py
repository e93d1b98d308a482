"""LIME and anchors on a real sentiment model, whose forward pass NumPy is enough for."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from scipy.special import erf, softmax
from tokenizers import Tokenizer

import whyfast as wf

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
LAYERS, HEADS = 6, 12
TEXT = "The movie is not bad"
POSITIVE = 1


class DistilBert:
    def __init__(self):
        self.weights = load_file(hf_hub_download(MODEL, "model.safetensors"))
        vocabulary = hf_hub_download("distilbert/distilbert-base-uncased", "tokenizer.json")
        self.tokenizer = Tokenizer.from_file(vocabulary).compile()

    def __call__(self, texts):
        """The probabilities of negative and positive. Texts of one length run together."""
        ids = [self.tokenizer.encode(text).ids for text in texts]
        answers = np.empty((len(ids), 2))
        for length in set(map(len, ids)):
            alike = [at for at, own in enumerate(ids) if len(own) == length]
            answers[alike] = self.forward(np.array([ids[at] for at in alike]))
        return answers

    def forward(self, ids):
        words, places = (
            self.weights[f"distilbert.embeddings.{kind}_embeddings.weight"]
            for kind in ("word", "position")
        )
        x = self.norm(words[ids] + places[: ids.shape[1]], "distilbert.embeddings.LayerNorm")
        for layer in (f"distilbert.transformer.layer.{n}" for n in range(LAYERS)):
            x = self.norm(x + self.attend(x, f"{layer}.attention"), f"{layer}.sa_layer_norm")
            inner = self.linear(x, f"{layer}.ffn.lin1")
            outer = self.linear(inner * (1 + erf(inner / 2**0.5)) / 2, f"{layer}.ffn.lin2")
            x = self.norm(x + outer, f"{layer}.output_layer_norm")
        return softmax(self.linear(self.linear(x[:, 0], "pre_classifier").clip(0), "classifier"), 1)

    def attend(self, x, name):
        query, key, value = (
            self.linear(x, f"{name}.{part}_lin").reshape(*x.shape[:2], HEADS, -1).swapaxes(1, 2)
            for part in "qkv"
        )
        mixed = softmax(query @ key.swapaxes(2, 3) / query.shape[-1] ** 0.5, -1) @ value
        return self.linear(mixed.swapaxes(1, 2).reshape(x.shape), f"{name}.out_lin")

    def linear(self, x, name):
        flat = x.reshape(-1, x.shape[-1]) @ self.weights[f"{name}.weight"].T
        return flat.reshape(*x.shape[:-1], -1) + self.weights[f"{name}.bias"]

    def norm(self, x, name):
        scores = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-12)
        return scores * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]


@pytest.fixture(scope="module")
def model():
    return DistilBert()


def test_the_model_reads_negation(model):
    answers = model([TEXT, "The movie is bad", "The movie is good", "The movie is not good"])
    assert answers[:, POSITIVE] == pytest.approx([1, 0, 1, 0], abs=0.01)


def test_no_line_fits_not_bad_but_a_tree_does(model):
    line, tree = (wf.lime_text(model, TEXT, target=POSITIVE, tree_depth=d) for d in (None, 3))
    print(line, tree, sep="\n")
    assert line.fidelity < 0.5
    assert tree.fidelity > 0.8
    assert tree.local_predictions == pytest.approx(tree.predictions, abs=0.05)


def test_not_and_bad_together_anchor_the_praise(model):
    anchor = wf.anchors_text(model, TEXT)
    print(anchor)
    assert (sorted(anchor.words), anchor.prediction) == (["bad", "not"], POSITIVE)
    assert anchor.certified
