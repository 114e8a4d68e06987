"""Time and peak memory at ten times the usual size, and at a tenth of that.

python -m benchmarks.scale --data DATA --runs RUNS --work WORK
"""

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from monai import metrics
from monai.metrics.utils import get_edge_surface_distance
from monai.transforms import ScaleIntensityRanged

from benchmarks import derived_data, derived_images, derived_slides
from benchmarks.commands import Figures, Finished, bundle, make_parser, run_parts
from oncoseg.bundles.nuclei.task import NucleiTask
from oncoseg.imaging.formats.scan_masks import read_scan_mask
from oncoseg.imaging.formats.scans import read_scan
from oncoseg.imaging.formats.volumes import open_volume, write_volume
from oncoseg.pipeline.evaluation.metrics import score_masks
from oncoseg.pipeline.runtime.process import keep_freed_memory
from oncoseg.pipeline.runtime.tables import read_table
from oncoseg.pipeline.synthetic.phantoms import write_phantoms
from oncoseg.transforms import ScaleHUd

PARTS = ("long_scan", "mosaic", "slide", "cohort", "tiles", "metrics", "scaling")


@dataclass
class Benchmark:
    data: Path
    runs: Path
    work: Path

    def long_scan(self) -> Figures:
        """The chest, and ten of it end to end."""
        chest, figures = open_volume(derived_data.scans_in(self.data / "chest")[0]), {}
        for copies in (1, 10):
            scan = self._fresh("in") / "scan.nrrd"
            write_volume(scan, np.tile(chest.read().T, (copies, 1, 1)).T, chest.affine)
            for run in sorted(self.runs.glob("ct3d*")):
                figures[f"{run.name} x{copies}"] = self._segment("ct3d", run.name)
        return figures

    def mosaic(self) -> Figures:
        figures = {}
        for task in ("nuclei", "colorectal"):
            for side in (6400, 20_000):
                derived_images.write_mosaic(self.data, task, self._fresh("in"), side)
                figures[f"{task} {side}"] = self._segment(task, task)
        return figures

    def slide(self) -> Figures:
        """Pyramidal slides with a section on a tenth of the glass, and one of its pieces alone."""
        figures, piece = {}, derived_slides.real_piece(self.data)
        for shape in ((9000, 9000), (20_000, 15_000), (80_000, 60_000)):
            places = derived_slides.in_an_ellipse(shape, 0.1) if figures else {(4, 4)}
            derived_slides.write_slide(self._fresh("in") / "slide.ome.tif", piece, shape, places)
            folders = {"input": self.work / "in", "output_dir": self._fresh("out")}
            finished = bundle("inference", "nuclei", run_dir="builtin", **folders)
            (case,) = read_table(self.work / "out" / "cases.csv")
            area, count = float(case["tissue_mm2"]), int(case["objects"])
            figures[str(shape)] = _costs(finished) | {
                "tissue_mm2": area,
                "seconds_a_mm2": finished.seconds / area,
                "pieces": len(places),
                "nuclei_a_piece": count / len(places),
            }
        return figures

    def cohort(self) -> Figures:
        """One epoch, with all that comes before and after it."""
        figures = {}
        write_phantoms(self.work / "phantoms", 10)
        for count in (35, 350):
            derived_data.write_whole_scans(self.work / "phantoms", self._fresh("in"), count)
            places = {"dataset_dir": self.work / "in", "run_dir": self._fresh("out")}
            figures[str(count)] = _costs(
                bundle("train", max_epochs=1, steps_per_epoch=200, **places)
            )
        return figures

    def tiles(self) -> Figures:
        figures = {}
        for count in (1000, 10_000):
            derived_images.write_pairs(NucleiTask(), self._fresh("in"), count)
            figures[f"inference {count}"] = self._segment("nuclei", "nuclei")
            places = {"dataset_dir": self.work / "in", "output_dir": self._fresh("scores")}
            scored = bundle("evaluate", "nuclei", predictions=self.work / "out", **places)
            figures[f"evaluate {count}"] = _costs(scored) | _report_size(self.work / "scores")
        return figures

    def metrics(self) -> Figures:
        """The chest's tumour against a shifted copy, without and with a far false positive."""
        keep_freed_memory()
        path, figures = derived_data.scans_in(self.data / "chest")[0], {}
        scan = read_scan(path)
        truth = read_scan_mask(derived_data.label_of(path), scan).voxels == 1
        for name in ("near", "far"):
            prediction = np.roll(truth, (3, -2, 1), (0, 1, 2))
            prediction[150:160, 330:340, 10:13] |= name == "far"
            pair = (truth, prediction, scan.spacing)
            (ours, seconds), (theirs, peer_seconds) = (
                _timed(f, *pair) for f in (score_masks, _monai)
            )
            voxel_hd95, theirs["hd95"] = theirs["hd95"], _monai_hd95_by_area(*pair)
            figures[name] = {
                "seconds": seconds,
                "monai_seconds": peer_seconds,
                "largest_difference": max(abs(ours[key] - theirs[key]) for key in theirs),
                "hd95": ours["hd95"],
                "monai_hd95_by_voxel": voxel_hd95,
            }
        return figures

    def scaling(self) -> Figures:
        """`ScaleHUd` beside MONAI's transform, on the chest."""
        keep_freed_memory()
        data = {"image": read_scan(derived_data.scans_in(self.data / "chest")[0]).tensor}
        stock = ScaleIntensityRanged("image", -1000, 5000, 0, 1, clip=True)
        return {type(own).__name__: _timed(own, data)[1] for own in (ScaleHUd("image"), stock)}

    def _segment(self, task: str, run: str) -> Figures:
        places = {"input": self.work / "in", "output_dir": self._fresh("out")}
        finished = bundle("inference", task, run_dir=self.runs / run, **places)
        return _costs(finished) | _report_size(self.work / "out")

    def _fresh(self, name: str) -> Path:
        shutil.rmtree(self.work / name, ignore_errors=True)
        (self.work / name).mkdir(parents=True)
        return self.work / name


def _costs(finished: Finished) -> Figures:
    return {"seconds": finished.seconds, "peak_gb": finished.peak_gb}


def _report_size(folder: Path) -> Figures:
    return {"report_mb": (folder / "report.html").stat().st_size / 1e6}


def _timed(score: Callable[..., Figures], *pair: object) -> tuple[Figures, float]:
    seconds = []
    for _ in range(3):
        started = time.perf_counter()
        scores = score(*pair)
        seconds.append(time.perf_counter() - started)
    return scores, min(seconds)


def _monai(truth: np.ndarray, prediction: np.ndarray, spacing: tuple[float, ...]) -> Figures:
    pair = [torch.from_numpy(mask.T)[None, None] for mask in (prediction, truth)]
    shared = {"include_background": True, "spacing": spacing[::-1]}
    matrix = metrics.get_confusion_matrix(*(mask.view(torch.uint8) for mask in pair))
    scores = {
        "dice": metrics.compute_dice(*pair),
        "iou": metrics.compute_iou(*pair),
        **{
            name: metrics.compute_confusion_matrix_metric(name, matrix)
            for name in ("precision", "recall", "accuracy")
        },
        "hd95": metrics.compute_hausdorff_distance(*pair, percentile=95, **shared),
        "surface_dice": metrics.compute_surface_dice(*pair, [2], use_subvoxels=True, **shared),
    }
    return {name: value.item() for name, value in scores.items()}


def _monai_hd95_by_area(
    truth: np.ndarray, prediction: np.ndarray, spacing: tuple[float, ...]
) -> float:
    """From MONAI's own distances and areas. Its metric weighs every edge voxel alike."""
    pair = (torch.from_numpy(np.ascontiguousarray(mask)) for mask in (prediction, truth))
    edges, distances, areas = get_edge_surface_distance(*pair, "euclidean", spacing, True, True)
    sides = zip(edges, distances, areas, strict=True)
    return max(
        float(np.percentile(own, 95, weights=area[edge], method="inverted_cdf"))
        for edge, own, area in sides
    )


def main() -> None:
    parser = make_parser(__doc__, PARTS, "holds chest/, nuclei/, tnbc/ and colorectal/")
    parser.add_argument("--runs", type=Path, required=True, help="holds a run named for each task")
    options = parser.parse_args()
    run_parts(Benchmark(options.data, options.runs, options.work), options, PARTS)


if __name__ == "__main__":
    main()
