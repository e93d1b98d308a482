"""Explanations of PyTorch networks: which inputs mattered, and what the network has learned.

The public names are listed in `__init__.pyi`.
"""

import lazy_loader

from whyfast.extras import require

require("torch", "nn")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
