"""oncoseg for notebooks, on the same code as the commands. `docs/python.md` shows its use.

Options have the names that they have on the command line. A mistake raises `InputError`.
"""

from oncoseg.api.commands import evaluate
from oncoseg.api.model import Model, Segmentation, load, train
from oncoseg.transforms.errors import InputError

__all__ = ["InputError", "Model", "Segmentation", "evaluate", "load", "train"]
