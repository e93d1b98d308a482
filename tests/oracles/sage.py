"""SAGE values from their definition."""

from itertools import combinations
from math import comb

import numpy as np
import pandas as pd


def row_values(predict, losses, X, background, background_weights=None, players=None):
    """Each row's values, (n, players), and its loss with no player.

    `predict` takes the mixes of all rows of the frame X with the background, row after row.
    `losses` takes the mean outputs, and gives each row's loss.
    """
    players = players or [[name] for name in X]
    count, others = len(players), pd.concat([background] * len(X), ignore_index=True)
    own = X.iloc[np.repeat(np.arange(len(X)), len(background))].reset_index(drop=True)
    loss_of = {}
    for members in (s for size in range(count + 1) for s in combinations(range(count), size)):
        outputs = predict(others.assign(**{c: own[c] for i in members for c in players[i]}))
        outputs = np.reshape(outputs, (len(X), len(background), *outputs.shape[1:])).astype(float)
        loss_of[frozenset(members)] = losses(np.average(outputs, 1, background_weights))
    values = np.zeros((len(X), count))
    for members, loss in loss_of.items():
        for player in set(range(count)) - members:
            weight = 1 / (count * comb(count - 1, len(members)))
            values[:, player] += weight * (loss - loss_of[members | {player}])
    return values, loss_of[frozenset()]
