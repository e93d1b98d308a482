"""Hugging Face text classifiers as models of texts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from whyfast._base.hugging_face import TextEncoder, comes_from, split_tokenizer
from whyfast._base.torch import apply_link, device_and_dtype, eval_mode, extract_tensor, get_module
from whyfast._base.typing import Floats
from whyfast.errors import InputTypeError

_BATCH_CHARACTERS = (2**12, 2**17)
"""On a CPU and on an accelerator, about how much text a forward pass takes."""


def as_text_model(model: Any) -> Any:
    """Wrap a pipeline or a (model, tokenizer) pair as an estimator. Return others unchanged."""
    network, encoder = split_tokenizer(model)
    if encoder is None:
        if get_module(model) is model and comes_from(model, "transformers"):
            raise InputTypeError(
                f"A {type(model).__name__} takes tokens. To explain texts, pass (model, tokenizer) "
                "or a pipeline as the model."
            )
        return model
    config = getattr(network, "config", None)
    if comes_from(network, "sentence_transformers") or "zero-shot" in getattr(model, "task", ""):
        raise InputTypeError(
            f"A {type(model).__name__} has no classes of its own. Pass a function from a list of "
            "texts to the scores to explain, such as their similarity to a query."
        )
    if hasattr(network, "can_generate") and network.can_generate():
        raise InputTypeError("The model generates text. Explain it with whyfast.nn.generation.")
    problem = getattr(config, "problem_type", None)
    labels = [label for _, label in sorted((getattr(config, "id2label", None) or {}).items())]
    if problem == "regression" or len(labels) < 2:
        return _Scorer(network, encoder).predict
    if problem == "multi_label_classification":
        return _MultiLabelClassifier(network, encoder, labels)
    return _Classifier(network, encoder, labels)


class _Scorer:
    """Runs a network on texts, in batches of similar length so that little is padded."""

    def __init__(self, network: Any, encoder: TextEncoder) -> None:
        self._network, self._encoder = network, encoder

    def predict(self, texts: Sequence[str]) -> Any:
        return self._logits(texts).numpy()

    def _logits(self, texts: Sequence[str]) -> Any:
        import torch

        device, _ = device_and_dtype(self._network) or (torch.device("cpu"), None)
        lengths = np.array([len(text) for text in texts])
        order = np.argsort(lengths, kind="stable").tolist()
        size = max(_BATCH_CHARACTERS[device.type != "cpu"] // max(int(lengths.max()), 16), 1)
        outputs = []
        with eval_mode(self._network), torch.no_grad():
            for start in range(0, len(order), size):
                batch = self._encoder.encode([texts[i] for i in order[start : start + size]])
                outputs.append(extract_tensor(self._network(**batch.to(device))))
                if outputs[-1].ndim > 2:
                    raise InputTypeError(
                        "The model gives scores for each token. Pass a function from a list of "
                        "texts to the scores to explain."
                    )
        return torch.cat(outputs).cpu().double()[np.argsort(order).tolist()]


class _Classifier(_Scorer):
    """A classifier of texts, with scikit-learn's methods."""

    def __init__(self, network: Any, encoder: TextEncoder, labels: list[str]) -> None:
        super().__init__(network, encoder)
        self.classes_ = np.array(labels, object)

    def decision_function(self, texts: Sequence[str]) -> Floats:
        logits: Floats = self._logits(texts).numpy()
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_proba(self, texts: Sequence[str]) -> Floats:
        return apply_link(self._logits(texts), "softmax").numpy()

    def predict(self, texts: Sequence[str]) -> Any:
        return self.classes_[self._logits(texts).numpy().argmax(axis=1)]


class _MultiLabelClassifier(_Classifier):
    """Each label has its own probability. The prediction is the most probable."""

    def decision_function(self, texts: Sequence[str]) -> Floats:
        return self._logits(texts).numpy()

    def predict_proba(self, texts: Sequence[str]) -> Floats:
        return apply_link(self._logits(texts), "sigmoid").numpy()
