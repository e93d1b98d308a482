"""Models of text that come with their tokenizer. Nothing here imports transformers or torch.

That is a Hugging Face pipeline, a sentence-transformers model, or a (model, tokenizer) pair.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from whyfast.errors import InputError

_TRUNCATION_OPTIONS = ("truncation", "max_length")


@dataclass(frozen=True)
class TextEncoder:
    """A Hugging Face tokenizer, with the options that its model is used with."""

    tokenizer: Any
    options: Mapping[str, Any] = field(default_factory=dict)

    def encode(self, texts: Sequence[Any], *, length: int | None = None) -> Any:
        """Tokenize texts, or pairs of them, to tensors that are padded on the right.

        With `length`, each is padded or truncated to that many tokens.
        """
        tokenizer, options = self.tokenizer, {"padding": True, **self.options}
        if length is not None:
            options |= {"padding": "max_length", "truncation": True, "max_length": length}
        pad_token = tokenizer.pad_token
        try:
            # GPT-2 and Llama declare no padding. Any token will do, since it is masked.
            tokenizer.pad_token = pad_token or tokenizer.eos_token
            batch = tokenizer(list(texts), padding_side="right", return_tensors="pt", **options)
        finally:
            tokenizer.pad_token = pad_token
        if (count := batch["input_ids"].shape[1]) > tokenizer.model_max_length:
            raise InputError(
                f"A text has {count:,} tokens, but the model takes "
                f"{tokenizer.model_max_length:,}. Shorten it, or pass a pipeline that was made "
                "with truncation=True."
            )
        return batch


def split_tokenizer(model: Any) -> tuple[Any, TextEncoder | None]:
    """Return the network in a model, and the tokenizer that came with it, if any."""
    if isinstance(model, tuple) and len(model) == 2 and is_tokenizer(model[1]):
        return model[0], TextEncoder(model[1])
    if comes_from(model, "transformers.pipelines"):
        given = getattr(model, "_preprocess_params", {})
        options = {name: given[name] for name in _TRUNCATION_OPTIONS if name in given}
        tokenizer = model.tokenizer
        return model.model, None if tokenizer is None else TextEncoder(tokenizer, options)
    if comes_from(model, "sentence_transformers") and is_tokenizer(getattr(model, "tokenizer", 0)):
        options = {"truncation": True, "max_length": model.max_seq_length}
        return model, TextEncoder(model.tokenizer, options)
    return model, None


def is_tokenizer(candidate: Any) -> bool:
    return hasattr(candidate, "convert_tokens_to_ids")


def comes_from(model: Any, package: str) -> bool:
    """Return whether a model's class, or one of its bases, is defined in a package."""
    return any(f"{kind.__module__}.".startswith(f"{package}.") for kind in type(model).__mro__)
