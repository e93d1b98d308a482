"""The next token of a language model, as `generate` predicts it."""

from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

import whyfast as wf
from tests.nn import text_models
from tests.nn.text_models import END

PROMPTS = ["the cat sat", "a dog ran home and the cat sat on"]
METHODS = {
    "saliency": wf.nn.saliency,
    "integrated_gradients": partial(wf.nn.integrated_gradients, steps=4),
    "occlusion": wf.nn.occlusion,
    "deeplift": wf.nn.deeplift,
    "lrp": wf.nn.lrp,
}


def padded(tokenizer, side):
    rows = [torch.tensor(ids) for ids in tokenizer(PROMPTS)["input_ids"]]
    pad = partial(nn.utils.rnn.pad_sequence, batch_first=True, padding_side=side)
    ones = [torch.ones_like(row) for row in rows]
    return {"input_ids": pad(rows, padding_value=END), "attention_mask": pad(ones)}


def next_logits(model, tokenizer, prompt):
    options = {"max_new_tokens": 1, "output_logits": True, "return_dict_in_generate": True}
    x = tokenizer(prompt, return_tensors="pt")
    return model.generate(**x, **options, pad_token_id=END).logits[0][0]


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("make", [text_models.gpt2, text_models.llama, text_models.t5])
def test_a_padded_prompt_gets_its_own_result_for_its_own_next_token(make, side, name):
    model, tokenizer = make()
    x = padded(tokenizer, side)
    found = METHODS[name](model, x)
    for i, prompt in enumerate(PROMPTS):
        logits = next_logits(model, tokenizer, prompt)
        scaled = logits - logits.mean() if name == "lrp" else logits.log_softmax(0)
        assert found.targets[i] == logits.argmax()
        assert found.predictions[i] == pytest.approx(scaled.max().item(), abs=1e-4)
        real = x["attention_mask"][i].numpy() == 1
        alone = METHODS[name](model, {key: value[i : i + 1, real] for key, value in x.items()})
        assert_allclose(found.values[i, real], alone.values[0], rtol=1e-3, atol=1e-4)
        assert_allclose(found.values[i, ~real], 0, atol=1e-9)


def test_a_target_is_a_token_or_a_position_with_one():
    model, tokenizer = text_models.gpt2()
    mat, logits = tokenizer.encode(" mat")[0], next_logits(model, tokenizer, PROMPTS[0])
    explain = partial(wf.nn.saliency, (model, tokenizer), PROMPTS)
    for target in (" mat", mat, [" mat", " dog"], wf.nn.Unit(index=(-1, mat))):
        assert explain(target=target).predictions[0] == pytest.approx(logits.log_softmax(0)[mat])
    assert explain(target=mat, output="raw").predictions[0] == pytest.approx(logits[mat])
    earlier = explain(target=wf.nn.Unit(index=(1, mat)), output="probability")
    expected = next_logits(model, tokenizer, "the cat").softmax(0)[mat]
    assert earlier.predictions[0] == pytest.approx(expected.item(), rel=1e-5)
    with pytest.raises(wf.InputError, match="one token"):
        explain(target=" zebra")
    with pytest.raises(wf.InputError, match="has 3 tokens"):
        explain(target=wf.nn.Unit(index=(5, mat)))


def test_relevance_of_strings_is_judged_on_the_log_probability():
    model = text_models.gpt2()
    judged = wf.nn.faithfulness(model, PROMPTS, wf.nn.lrp(model, PROMPTS))
    assert judged.output == "log_probability"


def test_a_hand_written_language_model_is_recognised():
    model = nn.Sequential(nn.Embedding(11, 4), nn.Tanh(), nn.Linear(4, 11))
    x = torch.tensor([[1, 2, 3]])
    found = wf.nn.occlusion(model, x, target=wf.nn.Unit(index=(-1, 5)))
    assert found.predictions[0] == pytest.approx(model(x)[0, -1].log_softmax(0)[5].item())


def test_an_encoder_and_decoder_add_up_after_given_tokens():
    model, tokenizer = text_models.t5()
    x = {**tokenizer(PROMPTS[:1], return_tensors="pt"), "decoder_input_ids": torch.tensor([[0, 9]])}
    found = wf.nn.integrated_gradients(model, x, target=7)
    expected = model(**x).logits[0, -1].log_softmax(0)[7].item()
    assert found.predictions[0] == pytest.approx(expected)
    assert found.values.shape == x["input_ids"].shape
    assert found.values.sum() == pytest.approx(np.squeeze(expected - found.base_values), rel=0.02)
