"""Images, masks and their grids: the values that every other layer passes around."""

from typing import Any

from oncoseg.imaging.errors import InputError
from oncoseg.imaging.image_source import ImageSource
from oncoseg.imaging.segmentation import Segmentation

Row = dict[str, Any]  # Of a table.
VERSION = "0.1.0"
BACKGROUND_LOGIT = -20.0  # Of a voxel that no network has looked at.
AERATED_HU = -250  # Tissue below this holds air, as lung does.
