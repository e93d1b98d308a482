"""Attributions of two pretrained networks. It downloads them, with timm and transformers."""

import sys

import timm
import torch
from matplotlib import pyplot
from skimage import data, transform
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import whyfast as wf

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def main(path: str) -> None:
    layout = [["integrated", "smooth", "cam", "lrp"], ["text"] * 4]
    figure, axes = pyplot.subplot_mosaic(
        layout, figsize=(11, 4.4), height_ratios=[3, 1], layout="constrained"
    )

    resnet = timm.create_model("resnet18.a1_in1k", pretrained=True)
    pixels = transform.resize(data.chelsea()[:, 75:375], (224, 224))
    pixels = (pixels - resnet.pretrained_cfg["mean"]) / resnet.pretrained_cfg["std"]
    cat = torch.tensor(pixels).permute(2, 0, 1)[None]
    wf.nn.integrated_gradients(resnet, cat).plot(ax=axes["integrated"], key=False)
    wf.nn.smoothgrad(resnet, cat, kind="squared").plot(ax=axes["smooth"], key=False)
    wf.nn.grad_cam(resnet, cat, layer="layer4").plot(ax=axes["cam"], key=False)
    wf.nn.lrp(resnet, cat).plot(ax=axes["lrp"], key=False)

    distilbert = AutoModelForSequenceClassification.from_pretrained(SENTIMENT)
    review = "The plot is thin and tiresome, but the cast makes it a joy."
    tokens = AutoTokenizer.from_pretrained(SENTIMENT)([review], return_tensors="pt")
    wf.nn.integrated_gradients(distilbert, tokens).plot(ax=axes["text"], key=False)
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "networks.png")
