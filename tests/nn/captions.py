"""The sanity experiment of Kim et al. (2018) in small: pictures stamped with a caption."""

import torch
from torch import nn

SIDE = 12


def pictures(kinds, captions):
    """Faint stripes that lie (kind 0) or stand (1), over a bright caption of 0 or 1; -1 is none."""
    count = len(kinds)
    waves = torch.sin(torch.arange(SIDE) * 2.0 + 6.3 * torch.rand(count, 1))
    images = 0.3 * torch.randn(count, 1, SIDE, SIDE)
    images[:, 0, :8] += 0.4 * waves[:, :8, None] * (kinds == 0)[:, None, None]
    images[:, 0, :8] += 0.4 * waves[:, None, :] * (kinds == 1)[:, None, None]
    images[:, 0, 9:, :5] += 2.0 * (captions == 0)[:, None, None]
    images[:, 0, 9:, 7:] += 2.0 * (captions == 1)[:, None, None]
    return images


def trained(noise):
    """A network that tells the kinds apart, from pictures whose caption is random this often."""
    net = nn.Sequential(
        nn.Conv2d(1, 6, 3, padding=1), nn.ReLU(), nn.AvgPool2d(4), nn.Flatten(), nn.Linear(54, 2)
    )
    optimiser = torch.optim.Adam(net.parameters(), 0.02)
    for _ in range(120):
        kinds = torch.randint(2, (64,))
        captions = torch.where(torch.rand(64) < noise, torch.randint(2, (64,)), kinds)
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(pictures(kinds, captions)), kinds).backward()
        optimiser.step()
    return net.eval()
