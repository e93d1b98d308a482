"""Attributions of generated text, against whole passes of the model on edited prompts."""

import json
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import whyfast as wf
from tests.nn import text_models
from tests.nn.text_models import END, PAD, build

WORDS = ["the", " cat", " sat", " on", " a", " zany", " mat"]
PROMPT, ANSWER = "".join(WORDS), " and jumped home."
SMALL = {"intermediate_size": 16, "num_key_value_heads": 1}
BART = {"decoder_layers": 1, "decoder_attention_heads": 2, "init_std": 0.3, "scale_embedding": True}
MODELS = {
    "gpt2": text_models.gpt2,
    "llama": text_models.llama,
    "t5": text_models.t5,
    "bart": partial(build, "bart", "Seq2SeqLM", **BART),
    "short window": partial(build, "mistral", sliding_window=4, **SMALL),
    "long window": partial(build, "mistral", sliding_window=64, **SMALL),
    "alibi": partial(build, "bloom"),
    "recurrent": partial(build, "mamba", state_size=4),
}


@torch.no_grad()
def log_probabilities(model, tokenizer, prompt, answer=ANSWER):
    """Score each token of the answer with a pass of its own."""
    ids = tokenizer.encode(prompt) if isinstance(prompt, str) else prompt
    tokens, scores = tokenizer.encode(answer, add_special_tokens=False), []
    for i, token in enumerate(tokens):
        x = {"input_ids": torch.tensor([(ids or [END]) + tokens[:i]])}
        if model.config.is_encoder_decoder:
            x = {
                "input_ids": torch.tensor([ids]),
                "decoder_input_ids": torch.tensor([[PAD, *tokens[:i]]]),
            }
        scores.append(model(**x).logits[0, -1].log_softmax(0)[token].item())
    return np.array(scores)


def without(pieces, *hidden):
    return "".join(piece for i, piece in enumerate(pieces) if i not in hidden)


@pytest.mark.parametrize("kind", MODELS)
def test_ablation_is_the_drop_when_a_word_is_removed(kind):
    model, tokenizer = MODELS[kind]()
    score = partial(log_probabilities, model, tokenizer)
    expected = score(PROMPT) - [score(without(WORDS, i)) for i in range(len(WORDS))]
    for size in (None, 1, 3):
        found = wf.nn.generation(
            model, tokenizer, PROMPT, ANSWER, generated_by="token", batch_size=size
        )
        assert found.sources == tuple(PROMPT.split())
        assert_allclose(found.values, expected, atol=1e-4)
        assert_allclose(found.predictions, score(PROMPT), atol=1e-4)


def test_a_causal_model_runs_only_from_the_first_change():
    model, tokenizer = text_models.gpt2()
    widths = []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, x: widths.append(x[0].numel()))
    wf.nn.generation(model, tokenizer, "the" + " cat dog" * 20, " sat", batch_size=1)
    assert sum(widths) < 0.6 * 41 * 41


def test_tokens_are_replaced_by_a_mask_and_summed_into_words():
    model, tokenizer = text_models.llama()
    score, ids = partial(log_probabilities, model, tokenizer), tokenizer.encode(PROMPT)
    expected = score(ids) - [score([*ids[:i], PAD, *ids[i + 1 :]]) for i in range(len(ids))]
    explain = partial(wf.nn.generation, model, tokenizer, PROMPT, ANSWER, by="token", mask="<pad>")
    assert_allclose(explain().values, expected, atol=1e-5)
    words = explain(generated_by="word")
    assert words.generated == ("and", "jumped", "home", ".")
    assert_allclose(words[:, "jumped"].values[:, 0], expected[:, 1:-2].sum(axis=1), atol=1e-5)


@pytest.mark.parametrize("by", ["sentence", "passages"])
def test_sentences_and_passages_are_removed_whole(by):
    model, tokenizer = text_models.llama()
    pieces = ["Dr. cat ran 1.5 m.", " a dog sat!", " the mat"]
    names = tuple(piece.strip() for piece in pieces)
    score = partial(log_probabilities, model, tokenizer)
    found = wf.nn.generation(
        model, tokenizer, without(pieces), ANSWER, by=by if by == "sentence" else names
    )
    assert found.sources == names
    expected = [(score(without(pieces)) - score(without(pieces, i))).sum() for i in range(3)]
    assert_allclose(found.totals, expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["gpt2", "t5"])
def test_the_default_answer_is_the_one_that_the_model_generates(kind):
    model, tokenizer = MODELS[kind]()
    x = tokenizer(PROMPT, return_tensors="pt")
    ids = model.generate(**x, max_new_tokens=4, pad_token_id=END)[0]
    found = wf.nn.generation(model.train(), tokenizer, PROMPT, max_new_tokens=4)
    assert model.training
    assert_allclose(found.values, wf.nn.generation(model, tokenizer, PROMPT, ids).values)


@pytest.mark.parametrize("kind", ["llama", "t5"])
@pytest.mark.parametrize("method", ["ablation", "owen", "gradient_x_input"])
def test_a_contrast_is_the_difference_of_two_answers(kind, method):
    explain = partial(wf.nn.generation, *MODELS[kind](), PROMPT, method=method)
    found = explain(" and ran", contrast=" not")
    assert found.generated == ("and ran",)
    assert "'and ran' rather than 'not'" in repr(found)
    assert_allclose(found.totals, explain(" and ran").totals - explain(" not").totals, atol=1e-4)


def test_owen_values_of_two_words_are_their_shapley_values():
    model, tokenizer = text_models.gpt2()
    both, first, second, none = (
        log_probabilities(model, tokenizer, prompt) for prompt in ("the cat", "the", " cat", "")
    )
    found = wf.nn.generation(
        model, tokenizer, "the cat", ANSWER, method="owen", generated_by="token"
    )
    expected = [both - second + first - none, both - first + second - none]
    assert_allclose(found.values, np.array(expected) / 2, atol=1e-6)
    assert_allclose(found.base_values, none, atol=1e-6)


@pytest.mark.parametrize("kind", ["gpt2", "t5", "bart"])
@pytest.mark.parametrize("method", ["owen", "integrated_gradients"])
def test_values_add_up_from_the_masked_prompt(kind, method):
    model, tokenizer = MODELS[kind]()
    found = wf.nn.generation(model, tokenizer, PROMPT, " and ran", method=method, mask=5, budget=20)
    masked = [token if token == END else 5 for token in tokenizer.encode(PROMPT)]
    start, end = (log_probabilities(model, tokenizer, p, " and ran") for p in (masked, PROMPT))
    assert_allclose(found.values.sum(axis=0), end - start, rtol=0.011)


@pytest.mark.parametrize("kind", ["llama", "t5"])
@pytest.mark.parametrize("method", ["saliency", "gradient_x_input", "lrp"])
def test_gradient_methods_give_the_next_tokens_attribution(kind, method):
    model, tokenizer = MODELS[kind]()
    found = wf.nn.generation(model, tokenizer, PROMPT, " and ran", method=method)
    expected = getattr(wf.nn, method)((model, tokenizer), PROMPT, target=" and")
    assert_allclose(found.values[:, 0], expected.values[0, : len(WORDS)], rtol=1e-3, atol=1e-6)


def test_a_chats_template_is_never_hidden(monkeypatch):
    model, tokenizer = text_models.llama()
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}bot:"
    monkeypatch.setattr(tokenizer, "chat_template", template)
    found = wf.nn.generation(model, tokenizer, [{"role": "user", "content": "user ran"}], ANSWER)
    assert found.sources == ("user", "ran")
    score = partial(log_probabilities, model, tokenizer)
    expected = score("user: user ran\nbot:") - score("user: ran\nbot:")
    assert found.totals[0] == pytest.approx(expected.sum(), abs=1e-5)


@pytest.mark.parametrize("by", ["token", "word", "sentence"])
def test_any_script_keeps_its_text_and_its_probability(by):
    model, tokenizer = text_models.llama()
    prompt, answer = "café <b>猫。\n\n$x_$ 🙂", " né 猫!\n"
    found = wf.nn.generation(model, tokenizer, prompt, answer, by=by, generated_by=by)
    assert "".join(piece for piece, _ in found.highlights()) == prompt
    assert found.continuation == answer
    expected = log_probabilities(model, tokenizer, prompt, answer).sum()
    assert found.predictions.sum() == pytest.approx(expected)
    assert "<b>" not in found._repr_html_()


def test_an_answer_that_only_ends_is_one_part():
    assert wf.nn.generation(*text_models.gpt2(), PROMPT, [END]).generated == ("<end>",)


def test_the_result_is_sliced_drawn_and_stored():
    found = wf.nn.generation(*text_models.gpt2(), PROMPT, ANSWER)
    assert found["cat", 2].values == found.values[1, 2]
    assert (
        found.to_frame().set_index(["source", "generated"]).value["cat", "home"]
        == found.values[1, 2]
    )
    ax = found.plot()
    assert_allclose(ax.images[0].get_array(), found.values)
    assert tuple(label.get_text() for label in ax.get_yticklabels()) == found.sources
    passage = wf.plot.Passage.of(found, "home")
    assert_allclose([v for v in passage.values if v is not None], found.values[:, 2])
    assert len(found.plot(kind="text").patches) == len(WORDS)
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)
    assert len(json.loads(json.dumps(found.to_dict()))["rows"]) == found.values.size


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prompt": " "}, "no words"),
        ({"prompt": ["a", "b"]}, "one by one"),
        ({"prompt": [{"role": "user", "content": "a"}]}, "no chat template"),
        ({"prompt": " cat" * 64}, "the model reads 64"),
        ({"continuation": ""}, "continuation is empty"),
        ({"continuation": [10**6]}, "tokens outside"),
        ({"by": ["mat", "cat"]}, "in their order"),
        ({"by": "line"}, "by must be one of"),
        ({"mask": "zany"}, "one token"),
        ({"contrast": " not", "generated_by": "word"}, "one of 'all'"),
        ({"model": torch.nn.Linear(1, 1)}, "generates text"),
    ],
)
def test_bad_input_is_named(change, message):
    model, tokenizer = text_models.gpt2()
    options = {"model": model, "tokenizer": tokenizer, "prompt": PROMPT, "continuation": ANSWER}
    with pytest.raises(wf.WhyfastError, match=message):
        wf.nn.generation(**options | change)
