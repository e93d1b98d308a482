"""LRP, deep Taylor and DeepLIFT for ResNet-18 on a cat. Run `python -m examples.nn_rules`."""

import matplotlib.pyplot as plt

import whyfast as wf
from benches import networks
from examples.gallery import save

if __name__ == "__main__":
    model, cat = networks.resnet(), networks.photograph()
    results = {
        "LRP": wf.nn.lrp(model, cat),
        "Deep Taylor": wf.nn.lrp(model, cat, rule="deep_taylor"),
        "DeepLIFT": wf.nn.deeplift(model, cat),
    }
    figure, axes = plt.subplots(1, len(results), figsize=(9, 3.5), layout="constrained")
    for ax, (title, result) in zip(axes, results.items(), strict=True):
        wf.plot.image(result, key=False, ax=ax).set(title=title, xlabel="")
    save(figure, "nn-rules.png", 85)
