"""What is particular to tumours in CT."""

from oncoseg.imaging.formats.scan_formats import ScanFormats
from oncoseg.imaging.measurements.lesions import LESIONS
from oncoseg.pipeline.config.task import CT_WORDS, Task
from oncoseg.pipeline.planning.ct import CtPlanner
from oncoseg.pipeline.synthetic.phantoms import write_phantoms


class CtTask(Task):
    name = "ct3d"
    words = CT_WORDS
    formats = ScanFormats()
    measurements = LESIONS
    planner = CtPlanner()
    generate = write_phantoms
