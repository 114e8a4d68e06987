"""What is measured of one kind of image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from oncoseg.imaging import ImageSource, Row
from oncoseg.imaging.labels import Labels
from oncoseg.imaging.measurements.out_of_distribution import ImageStatistic
from oncoseg.imaging.segmentation import Segmentation, WhiteMeaning

Measure = Callable[[ImageSource, Segmentation, Labels], list[Row]]


class Description(NamedTuple):
    columns: Row  # For cohort.csv.
    objects: list[Row]  # For the plan.


@dataclass(frozen=True)
class Measurements:
    columns: tuple[str, ...]
    size_columns: tuple[str, ...]  # Summed in `cases.csv`. Growth curves show the last there is.
    measure: Measure  # A row for each object.
    describe: Callable[[ImageSource, Segmentation, Labels], Description]  # A true mask, quickly.
    statistics: Callable[[ImageSource], dict[str, ImageStatistic]] = lambda _: {}
    require_usable: Callable[[ImageSource], None] = lambda _: None
    classify: Callable[[ImageSource], str | None] = lambda _: None  # Unless a manifest does.
    density: Callable[[Any, int, Any], Row] = lambda *_: {}  # Of that many objects, in a region.
    is_one_a_well: bool = False
    are_lesions: bool = False  # Those have volumes and diameters, which are followed up.


@dataclass(frozen=True)
class Fingerprint:
    """What one reading shows of a labelled image."""

    image_digest: str = ""  # Of the voxels alone, so that a copy is known in any format.
    digest: str = ""  # Of the voxels, the grid and the mask.
    shape: tuple[int, ...] = ()
    spacing: tuple[float, ...] = ()
    values: Sequence[int] = ()
    columns: Row = field(default_factory=dict)
    objects: Sequence[Row] = ()
    statistics: dict[str, ImageStatistic] = field(default_factory=dict)
    is_head_first: bool = False
    is_partly_labelled: bool = False
    white: WhiteMeaning = None
    slide_digest: str = ""  # If it is a region of one.

    @property
    def known_by(self) -> set[str]:
        """A model that has learnt one region of a slide knows the slide."""
        return {self.image_digest, self.slide_digest} - {""}
