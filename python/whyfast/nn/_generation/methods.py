"""The methods that attribute a `PromptGame` to the prompt's parts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whyfast._base.job import open_job
from whyfast._base.typing import Floats
from whyfast._maskers.masker import Masker
from whyfast._owen.engine import OwenOptions
from whyfast._owen.hierarchies import phrase_hierarchy, read_hierarchy
from whyfast._tables import Feature
from whyfast._tables.backend import TableBuilder
from whyfast.nn._attribution.gradients import gradient_x_input, saliency
from whyfast.nn._attribution.integrated_gradients import integrated_gradients
from whyfast.nn._backprop.lrp import lrp
from whyfast.nn._base.inputs import to_device
from whyfast.nn._base.layers import Layer
from whyfast.nn._base.tokens import input_embeddings
from whyfast.nn._generation.game import PromptGame
from whyfast.nn._generation.parts import NO_PART

GRADIENT_METHODS: dict[str, Callable[..., Any]] = {
    "saliency": partial(saliency, kind="absolute"),
    "gradient_x_input": gradient_x_input,
    "integrated_gradients": integrated_gradients,
    "lrp": lrp,
}
_OWEN_BATCH = 256


def by_ablation(game: PromptGame, progress: bool | None) -> dict[str, Any]:
    """Return the drop in each score when one part is hidden, as the fields of a `Generation`."""
    parts = len(game.prompt)
    with open_job("Ablation", parts + 1, threads=None, progress=progress) as job:
        scores = game(~np.eye(parts + 1, parts, -1, bool), job.advance)
    return {"values": scores[0] - scores[1:], "predictions": scores[0], "method": "ablation"}


def by_owen_values(game: PromptGame, budget: int, progress: bool | None) -> dict[str, Any]:
    """Return Owen values over sentences and phrases, as the fields of a `Generation`."""
    masker, options = _MaskRows(len(game.prompt)), OwenOptions("refined", budget, None, 0)
    table = masker.table()
    features = tuple(Feature(name, (j,)) for j, name in enumerate(masker.names))
    members = read_hierarchy(phrase_hierarchy(game.prompt.text), masker.names)
    with open_job("Owen values", 1, threads=None, progress=progress) as job:
        model = masker.adapt(game, job, batch_size=_OWEN_BATCH, output="raw")
        hidden = np.zeros((1, table.width)), None
        found = options.explain(model, table, features, members, hidden, job)
    arrays = ("values", "standard_errors", "base_values", "predictions")
    converged = np.full(len(game.answers[0]), found["converged"][0])
    return {name: found[name][0] for name in arrays} | {
        "method": found["method"],
        "converged": converged,
    }


def by_gradients(game: PromptGame, method: str, progress: bool | None) -> dict[str, Any]:
    """Return a gradient method's values at the embedding, as the fields of a `Generation`."""
    prompt, targets = game.prompt, np.arange(len(game.answers[0]))
    network = _FromVectors(game, centred=method == "lrp")
    vectors = network.embed(prompt.ids)
    options: dict[str, Any] = {"batch_size": game.batch_size, "progress": progress}
    if adds_up := method == "integrated_gradients":
        mean = network.embedding.weight.mean(dim=0)
        hidden = mean if game.mask is None else network.embed(np.array([game.mask]))
        is_source = to_device(prompt.owners != NO_PART, vectors.device)[:, None]
        options["baseline"] = torch.where(is_source, hidden, vectors)
    x = {"inputs_embeds": vectors.expand(len(targets), -1, -1)}
    found = GRADIENT_METHODS[method](network, x, target=targets, **options)
    fields = {
        "values": prompt.sum_by_part(found.values.sum(axis=2)).T,
        "standard_errors": prompt.sum_by_part(found.standard_errors.sum(axis=2)).T,
        "predictions": found.predictions,
        "converged": found.converged,
        "method": method,
    }
    return fields | {"base_values": found.base_values} if adds_up else fields


@dataclass(frozen=True)
class _MaskRows(Masker):
    """A masker whose model takes the masks themselves."""

    width: int

    @property
    def names(self) -> list[str]:
        return [str(j) for j in range(self.width)]

    @property
    def key(self) -> int:
        return 0

    def builder(self) -> TableBuilder:
        def build(masks: Floats) -> Floats:
            return masks

        return build


class _FromVectors(torch.nn.Module):
    """A game's scores as a function of the embedding vectors of the prompt's tokens.

    They replace the embedding's output. Some models would scale `inputs_embeds` differently.
    """

    def __init__(self, game: PromptGame, *, centred: bool) -> None:
        super().__init__()
        self.model, self._game, self._centred = game.model, game, centred
        self.embedding: Any = input_embeddings(game.model)

    def embed(self, ids: Any) -> Tensor:
        vectors: Tensor = self.embedding(to_device(ids, self.embedding.weight.device))
        return vectors

    def forward(self, inputs_embeds: Tensor) -> Tensor:
        ids = to_device(self._game.prompt.ids, inputs_embeds.device).repeat(len(inputs_embeds), 1)

        def substitute(vectors: Tensor) -> Tensor:
            return torch.cat([inputs_embeds, vectors[:, ids.shape[1] :]], dim=1)

        scores = []
        for answer, scorer in zip(self._game.answers, self._game.scorers, strict=True):
            # A decoder may share the embedding, and then calls it second.
            with Layer("embedding", self.embedding, call=0).intercept(substitute):
                by_token = scorer.scores(ids, centred=self._centred)
            members = (np.flatnonzero(answer.owners == part) for part in range(len(answer)))
            scores.append(torch.stack([by_token[:, m.tolist()].sum(1) for m in members], 1))
        return scores[0] if len(scores) == 1 else scores[0] - scores[1]
