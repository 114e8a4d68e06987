"""What the shared pipeline needs to know about CT."""

from pathlib import Path
from typing import ClassVar

import numpy as np
from monai.data import MetaTensor

from oncoseg.bundles.ct3d import measurements, patient_groups, phantoms, planning
from oncoseg.pipeline.options import Option, choice, number, several
from oncoseg.transforms import reading, scan_files

_LUNG_BELOW_HU, _BONE_ABOVE_HU = -250, 250


def _spacing(text: str) -> list[float]:
    return several(number(float, 0.01), 3)(text if "," in text else f"{text},{text},{text}")


class CtTask:
    name = "ct3d"
    suffixes = scan_files.SCAN_SUFFIXES
    output_suffixes: ClassVar = {"nrrd": ".nrrd", "nifti": ".nii.gz"}
    measurement_columns = measurements.COLUMNS
    size_column = "volume_ml"
    model_entries = ("hu_range", "spacing", "windows", "contrast_mm", "channels", "coarse_pooling")
    options: ClassVar = {
        "hu_range": Option(several(number(float), 2), "LOW,HIGH", "Values are clipped to this."),
        "max_slice_index": Option(number(int, 1), "N", "Train on slices 1 to N only."),
        "patient_filter": Option(
            choice("off", "paper", "on"), "off|paper", "Keep only the paper's training patients."
        ),
        "cuboid_size": Option(
            several(number(int, 1), 3), "X,Y,Z", "Of training cuboids, in voxels."
        ),
        "background_ratio": Option(
            number(float, 0), "RATIO", "Background cuboids for each cuboid with a lesion."
        ),
        "spacing": Option(_spacing, "X,Y,Z", "The working voxel size, in mm."),
        "channels": Option(
            several(number(int, 1)), "N,N,...", "The network's filters at each level."
        ),
        "coarse_pooling": Option(
            several(number(int, 1), 3),
            "X,Y,Z",
            "Voxels in a coarse voxel. 1,1,1 is a single stage.",
        ),
        "output_format": Option(choice("nrrd", "nifti"), "nrrd|nifti", "Of the masks."),
    }

    generate = staticmethod(phantoms.write_phantoms)
    read_image = staticmethod(reading.read_scan)
    read_mask = staticmethod(reading.read_mask)
    is_unedited = staticmethod(scan_files.is_unedited)
    describe = staticmethod(patient_groups.describe)
    filter_training = staticmethod(patient_groups.filter_training)
    count_groups = staticmethod(patient_groups.count_groups)
    plan = staticmethod(planning.plan)
    measure = staticmethod(measurements.measure_lesions)

    @staticmethod
    def write(path: Path, result: MetaTensor) -> None:
        scan_files.write_volume(path, *reading.as_stored(result))

    @staticmethod
    def display_range(values: np.ndarray) -> tuple[float, float]:
        """The lung, soft-tissue or bone window."""
        typical = values.mean()
        if typical < _LUNG_BELOW_HU:
            return -1200, 200
        return (-160, 240) if typical < _BONE_ABOVE_HU else (-450, 1300)
