"""Drop-in replacements for shap, lime, anchor-exp and `sklearn.inspection`.

`from whyfast.compat import shap` replaces `import shap`. `install()` and
`python -m whyfast.compat script.py` do the same without an edit to the program. This layer only
translates arguments and shapes: the algorithms and the drawing are the native ones.
"""

from whyfast.compat._redirection import install, uninstall
from whyfast.compat._unsupported import FallbackWarning, UnsupportedError

__all__ = ["FallbackWarning", "UnsupportedError", "install", "uninstall"]
