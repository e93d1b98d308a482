"""Tiny untrained Hugging Face models, with a tokenizer that splits some words into pieces."""

from functools import cache

import pytest
import torch

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

WORDS = "the cat dog sat on a mat and ran home good bad film not user bot"
PAD, END = 0, 1


@cache
def tokenizer(*, adds_end=False):
    """A byte-level tokenizer, as GPT-2's. Words that it does not know fall into pieces."""
    core = tokenizers.ByteLevelBPETokenizer()
    corpus = [WORDS, f" {WORDS}"] * 2
    core.train_from_iterator(corpus, 400, special_tokens=["<pad>", "<end>"], show_progress=False)
    if adds_end:
        template = tokenizers.processors.TemplateProcessing
        core.post_processor = template(single="$A <end>", special_tokens=[("<end>", END)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core._tokenizer,
        eos_token="<end>",
        pad_token="<pad>" if adds_end else None,
        model_input_names=["input_ids", "attention_mask"],
    )


def build(kind, head="CausalLM", **options):
    """Return a model in float64 and its tokenizer. The weights are large enough to matter."""
    torch.manual_seed(0)
    has_decoder = head == "Seq2SeqLM"
    words = tokenizer(adds_end=head != "CausalLM")
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"vocab_size": len(words), "bos_token_id": END, "eos_token_id": END}
    sizes |= {"pad_token_id": None if head == "CausalLM" else PAD}
    sizes |= {"decoder_start_token_id": PAD} if has_decoder else {"initializer_range": 0.3}
    config = transformers.AutoConfig.for_model(kind, **sizes | options)
    model = getattr(transformers, f"AutoModelFor{head}").from_config(config)
    return model.double().eval(), words


def gpt2():
    return build("gpt2", n_positions=64)


def llama():
    return build("llama", intermediate_size=16, num_key_value_heads=1)


def t5():
    return build("t5", "Seq2SeqLM", d_kv=8, d_ff=16, num_decoder_layers=2)


def classifier():
    labels = {0: "bad", 1: "good"}
    return build("bert", "SequenceClassification", intermediate_size=16, id2label=labels)
