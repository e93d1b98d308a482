"""Generated text.

The model is DistilGPT-2, with a prompt of 200 tokens and an answer of 12. The peer is captum's
`LLMAttribution` with `FeatureAblation`, scoring the answer in one pass, which is its fastest way.
By token, it ablates a share of them: it runs the whole prompt for each.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from captum import attr

import whyfast as wf
from benches import networks
from benches.harness import Line, Scaled, compare

SENTENCES = [
    "The town lies where two rivers meet, a day's walk from the coast.",
    " Its market opens at dawn, and farmers come down from the hills with cheese and apples.",
    " The old bridge was built of stone after a flood had carried the wooden one away.",
    " In winter the road over the pass is closed by snow for weeks, and the mail arrives by boat.",
    " A woman named Helena Brandt has kept the lighthouse for thirty years.",
    " Children learn to swim in the mill pond before they learn to read.",
    " The school has two rooms, a garden, and a bell that nobody but the oldest pupil may ring.",
    " Every autumn the fishermen mend their nets on the steps of the church.",
    " Visitors stay at the inn by the harbour, which serves soup until midnight.",
    " The railway was promised long ago, but only the station was ever finished.",
    " On clear evenings one can see the islands, and sometimes the ferry between them.",
    " Ask anyone who keeps the lighthouse, and they will tell you with some pride that her name is",
]
PROMPT, ANSWER = "".join(SENTENCES), " Helena Brandt, and that she has never missed a night"
TOKENS_FOR_PEER = 12


def _captum(model: Any, tokenizer: Any, given: Any) -> Any:
    peer = attr.LLMAttribution(attr.FeatureAblation(model), tokenizer)
    return torch.no_grad()(partial(peer.attribute, given, ANSWER, forward_in_tokens=False))


def _agree(rows: Any, ours: Any, theirs: Any) -> None:
    np.testing.assert_allclose(ours.values[rows], theirs.token_attr.T.numpy(), rtol=0, atol=2e-3)


def bench_ablation() -> Iterator[Line]:
    model, tokenizer = networks.language_model()
    explain = partial(wf.nn.generation, model, tokenizer, PROMPT, ANSWER, generated_by="token")
    ids, mask = np.array(tokenizer.encode(PROMPT)), tokenizer.eos_token_id
    once = np.flatnonzero(np.bincount(ids)[ids] == 1)
    rows = once[np.linspace(0, len(once) - 1, TOKENS_FOR_PEER).astype(int)]
    tokens = attr.TextTokenInput(PROMPT, tokenizer, mask, np.delete(ids, rows).tolist())
    share = (len(rows) + 1) / (len(ids) + 1)
    yield compare(
        f"Ablation of {len(ids)} tokens",
        partial(explain, by="token", mask=mask),
        {"captum": Scaled(_captum(model, tokenizer, tokens), share)},
        partial(_agree, rows),
        2,
    )
    sentences = attr.TextTemplateInput("{}" * len(SENTENCES), SENTENCES)
    yield compare(
        f"Ablation of {len(SENTENCES)} sentences",
        partial(explain, by="sentence"),
        {"captum": _captum(model, tokenizer, sentences)},
        partial(_agree, slice(None)),
        2,
    )
