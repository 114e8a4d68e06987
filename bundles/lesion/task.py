"""What is particular to CT lesions that a reader has marked."""

from dataclasses import replace

from oncoseg.imaging.formats.scan_formats import ScanFormats
from oncoseg.imaging.measurements.lesions import LESIONS
from oncoseg.pipeline.config.task import CT_WORDS, Task
from oncoseg.pipeline.planning.lesions import LesionPlanner
from oncoseg.pipeline.synthetic.phantoms import write_phantoms


class LesionTask(Task):
    name = "lesion"
    words = CT_WORDS
    formats = ScanFormats()
    # It sees only a lesion's surroundings, so the scan's extent does not matter.
    measurements = replace(LESIONS, statistics=lambda _: {})
    planner = LesionPlanner()
    generate = write_phantoms
    takes_marks = True
