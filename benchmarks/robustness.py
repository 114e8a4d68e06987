"""The built-in models on images that they have not learnt, and how well their flags work.

python -m benchmarks.robustness --data DATA --work WORK [PART...]
"""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from benchmarks.builtin import data_for
from benchmarks.commands import Figures, bundle, make_parser, run_parts
from oncoseg import api
from oncoseg.bundles.colorectal.task import ColorectalTask
from oncoseg.imaging.formats.micrographs.image_files import write_pixels
from oncoseg.imaging.geometry import pixels_of
from oncoseg.imaging.label_mapping import LabelMapping
from oncoseg.pipeline.cohort.fingerprints import read_case
from oncoseg.pipeline.cohort.layouts import find_cases
from oncoseg.pipeline.runtime.storage import read_json
from oncoseg.pipeline.runtime.tables import read_table

PARTS = ("nuclei", "colorectal", "spheroid", "lesion")


@dataclass
class Benchmark:
    data: Path
    work: Path

    def nuclei(self) -> Figures:
        return self._score("nuclei", data_for("nuclei", self.data, self.work), "nuclei")

    def colorectal(self) -> Figures:
        """Its test tiles, and the same enlarged 2.5 times with a random gamma for each colour."""
        figures = {"plain": self._score("colorectal", self.data / "colorectal", "plain")}
        tested = {row["case"] for row in read_table(self.work / "plain/metrics.csv")}
        (folder := self.work / "enlarged-data/test").mkdir(parents=True, exist_ok=True)
        cases = find_cases(self.data / "colorectal", ColorectalTask())
        for number, case in enumerate(case for case in cases if case.name in tested):
            _, image, truth = read_case(case, ColorectalTask(), LabelMapping())
            pixels = cv2.resize(pixels_of(image.tensor), None, None, 2.5, 2.5, cv2.INTER_CUBIC)
            colours = 255 * (pixels / 255) ** np.random.default_rng(number).uniform(0.45, 1.1, 3)
            mask = cv2.resize(truth.voxels.T.astype(np.float32), pixels.shape[1::-1]) > 0.5
            write_pixels(folder / f"P{number}_image.png", colours.astype(np.uint8))
            write_pixels(folder / f"P{number}_label.png", mask * np.uint8(255))
        return figures | {"enlarged": self._score("colorectal", folder.parent, "enlarged")}

    def spheroid(self) -> Figures:
        """These have no masks. Judge the outlines in the reports."""
        model, counts = api.load("builtin", task="spheroid"), {}
        for name in ("spheroids", "other_spheroids"):
            rows = model.segment_files(self.data / name, self.work / name)
            counts[name] = dict(Counter(row["objects"] for row in rows if "objects" in row))
        return counts

    def lesion(self) -> Figures:
        dataset = data_for("lesion", self.data, self.work)
        return {mark: self._score("lesion", dataset, mark, mark=mark) for mark in ("line", "click")}

    def _score(self, task: str, dataset: Path, name: str, **options: str) -> Figures:
        folder = self.work / name
        bundle(
            "evaluate",
            task,
            run_dir="builtin",
            dataset_dir=dataset,
            split="test",
            output_dir=folder,
            **options,
        )
        flags = {r["case"]: bool(r["flags"]) for r in read_table(folder / "predictions/cases.csv")}
        scores = {row["case"]: float(row["dice"]) for row in read_table(folder / "metrics.csv")}
        summary, by_class = read_json(folder / "summary.json"), folder / "metrics_by_class.csv"
        return {
            **{metric: summary[metric]["mean"] for metric in summary.keys() & {"dice", "mean_ap"}},
            "classes": read_table(by_class) if by_class.exists() else [],
            "flagged_below_0.6": Counter(flags[case] for case in scores if scores[case] < 0.6),
            "flagged_above_0.85": Counter(flags[case] for case in scores if scores[case] > 0.85),
        }


def main() -> None:
    options = make_parser(__doc__, PARTS, "holds the data sets").parse_args()
    run_parts(Benchmark(options.data, options.work), options, PARTS)


if __name__ == "__main__":
    main()
