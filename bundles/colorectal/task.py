"""What is particular to colorectal histology."""

import re

from oncoseg.bundles.colorectal.tiles import make_tile
from oncoseg.bundles.microscopy.planning import Sizes
from oncoseg.bundles.microscopy.task import DEMONSTRATION_ONLY, MicroscopyTask
from oncoseg.pipeline.cohort.cases import Case
from oncoseg.pipeline.cohort.names import NamedFile
from oncoseg.pipeline.task import Words

_SPECIMEN = re.compile(r"([^-]*\d[^-]*)-")


class ColorectalTask(MicroscopyTask):
    name = "colorectal"
    words = Words("image", "glands", "specimens", "px", "objects", DEMONSTRATION_ONLY)
    object_name = "gland"
    has_instances = False
    sizes = Sizes(object_side=128, patch_side=160)
    generated_count = 100

    make_image = staticmethod(make_tile)

    def identify(self, case: Case, file: NamedFile) -> None:
        """As in EBHI-Seg: `Polyp/image/GT2012237-1-400-001.png` is a polyp, of GT2012237."""
        if any(re.search(r"\d", folder) for folder in file.own_folders[-1:]):
            return  # A numbered folder is a specimen's own.
        if specimen := _SPECIMEN.match(file.stem):
            case.patient = specimen[1].upper()
        if file.own_folders and file.folders[-1] != file.own_folders[-1]:
            case.attributes.setdefault("class", file.own_folders[-1])
