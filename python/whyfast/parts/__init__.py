"""Inputs that are not tables, as parts that can be hidden: a text's words, an image's superpixels.

To the core, such an input is a row of ones, and its model reads a 0/1 column for each part.
"""

from whyfast.parts.parts import Parts
from whyfast.parts.superpixels import Segmenter, Superpixels, read_images
from whyfast.parts.words import WORDS, Tokens, Words, read_texts

__all__ = [
    "WORDS",
    "Parts",
    "Segmenter",
    "Superpixels",
    "Tokens",
    "Words",
    "read_images",
    "read_texts",
]
