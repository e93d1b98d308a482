"""Gradient attributions of networks.

The peer is captum, at the faster of its default batch and batches of 8 images. The networks are an
MLP of 30 columns, a small CNN on 32 × 32 images, ResNet-18 on scikit-image's cat, and DistilBERT.

At their defaults, whyfast's integrated gradients add up within 1% for each input. captum's steps
rise by factors of √2 until it leaves no more inputs short of that, or up to 543. It is also timed
at the steps that bring its values as near to a finer integral, whatever they add up to.
SmoothGrad's error is the distance between two seeds, and captum's time is scaled to the samples
that it would need.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from captum import attr

import whyfast as wf
from benches import networks
from benches.harness import Line, compare, limit_line, measure, ratio_line

TARGET, CAT = 1, 285


def _cases() -> Iterator[tuple[str, Any, Any, int]]:
    yield "MLP, 1 row", networks.mlp(), networks.noise(1, 30), TARGET
    yield "MLP, 200 rows", networks.mlp(), networks.noise(200, 30), TARGET
    yield "CNN, 16 images", networks.cnn(), networks.noise(16, 3, 32, 32), TARGET
    yield "ResNet-18, the cat", networks.resnet(), networks.photograph(), CAT


def _agree(ours: Any, theirs: Any) -> None:
    # In float32, another order of sums puts a few ReLUs on the other side of zero.
    expected = theirs.detach().numpy().reshape(np.shape(ours))
    assert np.linalg.norm(ours - expected) < 2e-3 * np.linalg.norm(expected)


def _batches(x: Any) -> list[int | None]:
    return [None, max(8, len(x))] if x.ndim == 4 else [None]


def _integrals(model: Any, x: Any, target: int, steps: int) -> dict[str, Any]:
    peer = partial(attr.IntegratedGradients(model).attribute, x, target=target, n_steps=steps)
    return {
        f"captum, batches of {size}" if size else "captum": partial(peer, internal_batch_size=size)
        for size in _batches(x)
    }


def bench_one_pass() -> Iterator[Line]:
    for name, model, x, target in _cases():
        peer = partial(attr.Saliency(model).attribute, x, target, abs=False)
        ours = partial(wf.nn.saliency, model, x, target=target)
        yield compare(f"Saliency, {name}", ours, {"captum": peer}, _agree, 1)
    model = networks.resnet()
    for count in (1, 32):
        x, last = networks.photograph().repeat(count, 1, 1, 1), model.layer4
        cam = attr.LayerGradCam(model, last)

        def theirs(cam: Any = cam, x: Any = x) -> Any:
            coarse = cam.attribute(x, CAT, relu_attributions=True)
            return cam.interpolate(coarse, x.shape[2:], "bilinear").expand(x.shape)

        ours = partial(wf.nn.grad_cam, model, x, target=CAT)
        yield compare(
            f"Grad-CAM, ResNet-18, {count} of the cat", ours, {"captum": theirs}, _agree, 1
        )


def bench_same_steps() -> Iterator[Line]:
    for name, model, x, target in _cases():
        ours = partial(wf.nn.integrated_gradients, model, x, target=target, steps=50)
        peers = _integrals(model, x, target, 50)
        yield compare(f"Integrated gradients, 50 steps, {name}", ours, peers, _agree, 1)
    model, tokenizer = networks.distilbert(), networks.tokenizer()
    ids = tokenizer(
        ["The plot is thin, but the cast makes it a joy."], return_tensors="pt"
    ).input_ids
    peer = attr.LayerIntegratedGradients(lambda x: model(x).logits, model.get_input_embeddings())
    yield compare(
        "Integrated gradients, 50 steps, DistilBERT",
        partial(wf.nn.integrated_gradients, model, ids, target=1, steps=50),
        {"captum": lambda: peer.attribute(ids, 0, 1).sum(dim=2)},
        _agree,
        1,
    )


def bench_equal_error() -> Iterator[Line]:
    for name, model, x, target in _cases():
        # At the same steps, whyfast's values are captum's and are found sooner.
        ours = partial(wf.nn.integrated_gradients, model, x, target=target)
        mine, truth, needed = measure(ours), ours(steps=700).values, {}
        error = np.linalg.norm(mine.result.values - truth)
        for steps in (round(12 * 2 ** (rung / 2)) for rung in range(12)):
            found = ours(steps=steps)
            if np.linalg.norm(found.values - truth) <= error:
                needed.setdefault("equal distance", steps)
            if found.converged.sum() >= mine.result.converged.sum() or steps > 500:
                needed.setdefault("adding up", steps)
            if len(needed) == 2:
                break
        for goal, steps in sorted(needed.items()):
            # captum's time grows faster than its rows, so it gets them in parts.
            part = x[: max(2000 // steps, 1)]
            calls = _integrals(model, part, target, steps).values()
            seconds = min(measure(call).seconds for call in calls) * len(x) / len(part)
            peer = f"captum, {steps} steps" + f", scaled from {len(part)}" * (len(part) < len(x))
            yield ratio_line(f"Integrated gradients, {goal}, {name}", mine, peer, seconds, 2)


def bench_smoothgrad() -> Iterator[Line]:
    for name, model, x, target in _cases():
        sigma = 0.15 * float(x.max() - x.min())
        ours = partial(wf.nn.smoothgrad, model, x, target=target, sigma=sigma)
        tunnel = attr.NoiseTunnel(attr.Saliency(model))
        peer = partial(tunnel.attribute, x, nt_samples=50, stdevs=sigma, target=target, abs=False)
        torch.manual_seed(0)
        mine, first, second = measure(ours), peer().numpy(), peer().numpy()
        my_error = np.linalg.norm(mine.result.values - ours(seed=1))
        their_error = np.linalg.norm(first - second)
        assert np.linalg.norm(mine.result.values - first) < 1.5 * their_error
        sizes = [size and max(size // len(x), 1) for size in _batches(x)]
        seconds = min(measure(partial(peer, nt_samples_batch_size=size)).seconds for size in sizes)
        yield ratio_line(f"SmoothGrad, 50 samples, {name}", mine, "captum", seconds, 1)
        more = (their_error / my_error) ** 2
        label = f"captum, scaled to {50 * more:.0f} samples"
        yield ratio_line(f"SmoothGrad, equal error, {name}", mine, label, seconds * more, 2)


def bench_expected_gradients() -> Iterator[Line]:
    for name, model, x, target in list(_cases())[:3]:
        background = networks.noise(50, *x.shape[1:], seed=1)
        ours = partial(wf.nn.expected_gradients, model, x, background=background, target=target)
        peer = partial(attr.GradientShap(model).attribute, x, background, 50, target=target)
        truth = ours(samples=400, seed=1).values

        def agree(mine: Any, theirs: Any, truth: Any = truth) -> None:
            error = np.linalg.norm(theirs.numpy() - truth)
            assert np.linalg.norm(mine.values - truth) < error < np.linalg.norm(truth)

        work = f"Expected gradients, 50 samples, {name}"
        yield compare(work, partial(ours, samples=50), {"captum": peer}, agree, 1)


def bench_memory() -> Iterator[Line]:
    model, x = networks.cnn(), networks.noise(1, 3, 32, 32)
    for name, method, option in (
        ("Integrated gradients", wf.nn.integrated_gradients, "steps"),
        ("SmoothGrad", wf.nn.smoothgrad, "samples"),
    ):
        few, many = (measure(partial(method, model, x, **{option: n})) for n in (500, 5000))
        work = f"{name}, CNN: memory for 5,000 {option} beyond that for 500"
        yield limit_line(work, max(many.megabytes - few.megabytes, 0), 64, " MB")
