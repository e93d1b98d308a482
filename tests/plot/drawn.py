"""Reading back what is on some axes."""

import numpy as np
from matplotlib.text import Text


def rows(ax):
    return [label.get_text().replace("\n", " ") for label in ax.get_yticklabels()]


def lengths(ax):
    return np.array([bar.get_width() for bar in ax.patches])


def words(ax):
    return " | ".join(text.get_text().replace("\n", " ") for text in ax.findobj(Text))


def marked(ax, name):
    return [artist for artist in ax.get_children() if artist.get_gid() == name]
