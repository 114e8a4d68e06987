"""oncoseg for notebooks, on the same code as the commands. `docs/python.md` shows its use.

Options have the names that they have on the command line. A mistake raises `InputError`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from oncoseg.imaging import InputError

if TYPE_CHECKING:
    from oncoseg.api.model import Model, Segmentation, evaluate, load, measure, train

__all__ = ["InputError", "Model", "Segmentation", "evaluate", "load", "measure", "train"]


def __getattr__(name: str) -> Any:
    """PyTorch takes seconds to import, which `oncoseg bundles` is spared."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("oncoseg.api.model"), name)
