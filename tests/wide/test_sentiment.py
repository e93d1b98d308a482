"""LIME and anchors on a real sentiment model."""

import pytest
import torch

import whyfast as wf

TEXT = "The movie is not bad"
POSITIVE = 1


@pytest.fixture(scope="module")
def model(distilbert, tokenizer):
    @torch.no_grad()
    def probabilities(texts):
        tokens = tokenizer(texts, padding=True, return_tensors="pt")
        return distilbert(**tokens).logits.softmax(dim=1).numpy()

    return probabilities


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
