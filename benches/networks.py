"""The networks and inputs on which `whyfast.nn` is timed and tried. Some are downloaded."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
"""The normalisation of ImageNet's colours."""


@cache
def mlp() -> nn.Module:
    """An untrained network from 30 columns to 3 outputs."""
    torch.manual_seed(0)
    layers = [nn.Linear(30, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 3)]
    return nn.Sequential(*layers).eval()


@cache
def cnn() -> nn.Module:
    """An untrained network from images of 3 × 32 × 32 to 10 outputs."""
    torch.manual_seed(0)
    layers: list[nn.Module] = []
    for before, after in ((3, 32), (32, 64)):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 8 * 8, 10)).eval()


def noise(*shape: int, seed: int = 0) -> Tensor:
    """Standard normal inputs."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@cache
def resnet() -> nn.Module:
    """ResNet-18, trained on ImageNet."""
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True).eval()


def photograph(name: str = "chelsea") -> Tensor:
    """The middle of one of scikit-image's photographs, by default its cat: (1, 3, 224, 224)."""
    from skimage import data, transform

    pixels = getattr(data, name)()
    side = min(pixels.shape[:2])
    top, left = ((length - side) // 2 for length in pixels.shape[:2])
    square = transform.resize(pixels[top : top + side, left : left + side], (224, 224))
    return torch.tensor((square - MEAN) / DEVIATION).permute(2, 0, 1)[None].float().contiguous()


@cache
def distilbert() -> nn.Module:
    """DistilBERT, tuned for sentiment."""
    from transformers import AutoModelForSequenceClassification

    return AutoModelForSequenceClassification.from_pretrained(SENTIMENT).eval()


@cache
def tokenizer() -> Any:
    """DistilBERT's tokenizer."""
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SENTIMENT)


@cache
def language_model(name: str = "distilbert/distilgpt2") -> tuple[nn.Module, Any]:
    """A model that generates text, and its tokenizer."""
    import transformers as hf

    has_decoder = hf.AutoConfig.from_pretrained(name).is_encoder_decoder
    kind = hf.AutoModelForSeq2SeqLM if has_decoder else hf.AutoModelForCausalLM
    return kind.from_pretrained(name).float().eval(), hf.AutoTokenizer.from_pretrained(name)
