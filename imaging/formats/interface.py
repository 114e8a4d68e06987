"""What the pipeline needs of the files of one kind of image."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from monai.data import MetaTensor

from oncoseg.imaging import ImageSource, Row, Segmentation
from oncoseg.imaging.checksums import Maker
from oncoseg.imaging.formats.planes import Frame
from oncoseg.imaging.label_mapping import LabelMapping, Segment
from oncoseg.imaging.labels import Labels


class Formats[Image: ImageSource](Protocol):
    suffixes: tuple[str, ...]
    output_suffixes: Mapping[str, tuple[str, str]]  # By format: of masks, and of probabilities.
    object_endings: tuple[str, ...] = ()  # What the files of `write_objects` add to a case's name.
    counts_objects: bool = False  # Whether masks are scored object by object, and may be folders.
    has_instances: bool = False  # Whether a mask's values number objects, or are classes.

    def read_image(self, source: Any) -> Image: ...

    def list_frames(self, path: Path, /) -> dict[Frame, dict[str, str]]:
        """The cases of a file that holds several, with what it says of each."""
        return {}

    def bytes_needed(self, source: Any) -> int:
        """Roughly, to work on the image. Only its header is read."""

    def from_memory(
        self, image: Any, spacing: Sequence[float] | None, channel: str | None
    ) -> Image:
        """From an array as NumPy users have it, or from a SimpleITK image."""

    def as_array(self, mask: MetaTensor) -> np.ndarray:
        """The reverse of `from_memory`."""

    def read_mask(self, path: Path, image: Image, mapping: LabelMapping, /) -> Segmentation: ...

    def named_segments(self, path: Path) -> Sequence[Segment]: ...

    def write(
        self, path: Path, values: MetaTensor, image: Image, maker: Maker, labels: Labels
    ) -> None:
        """Write a mask of `labels`, or a map with none, on the grid of the image's own file."""

    def write_objects(
        self, paths: Sequence[Path], result: Segmentation, rows: Sequence[Row], labels: Labels
    ) -> None:
        """Each path has one of the `object_endings`. `rows` are the objects' measurements."""
        return

    def made_by(self, path: Path) -> Maker | None:
        """None unless oncoseg wrote the file, and nobody has changed it."""
