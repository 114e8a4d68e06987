"""oncoseg beside its peers on CT, on the same data and machine.

    python -m benchmarks.ct --data DATA --yardstick FILE --nnunet PYTHON --work FOLDER [PART...]

Every part runs by default. Each adds its figures to FOLDER/results.json, and reuses the runs that
earlier parts left there.
"""

import shutil
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import derived_data
from benchmarks.cohorts import pair_of, row_of, split_cases, with_nodules
from benchmarks.commands import (
    Figures,
    Finished,
    bundle,
    make_parser,
    run,
    run_parts,
    score,
    segment_and_score,
    train,
)
from oncoseg.bundles.ct3d.task import CtTask
from oncoseg.imaging.formats.volumes import open_volume, write_volume
from oncoseg.pipeline.evaluation.metrics import dice
from oncoseg.pipeline.runtime.storage import read_json
from oncoseg.pipeline.runtime.tables import write_csv
from oncoseg.pipeline.synthetic.phantoms import write_phantoms

PARTS = ("sarcoma", "lung", "nodules", "published", "nnunet", "speed", "training", "agreement")
_CHESTS, _LEAST_NODULE_MM = 16, 6
_NNUNET_PEER = Path(__file__).with_name("nnunet_peer.py")


@dataclass
class Benchmark:
    data: Path
    work: Path
    yardstick: Path | None
    nnunet_python: Path | None
    minutes: float
    seeds: int
    modes: list[str]

    def sarcoma(self) -> Figures:
        figures, off_centre = {}, self._off_centre()
        for seed in range(self.seeds):
            name = f"sarcoma-{seed}"
            figures[name] = self._train(name, self.data / "sarcoma", seed=seed)
            moved = segment_and_score(self.work / name, off_centre, self.work / f"{name}-off")
            figures[name]["off_centre_dice"] = moved["dice"]["mean"]
        means = {
            key: statistics.mean(own[key] for own in figures.values())
            for key in ("dice", "off_centre_dice")
        }
        return figures | means

    def lung(self) -> Figures:
        return self._train("lung", self.data / "lung")

    def nodules(self) -> Figures:
        """Real nodules, learnt in the lungs of `lung`, and sought in copies of the whole chest."""
        hosts, nodules = (split_cases(self.data / name, CtTask()) for name in ("lung", "nodules"))
        folder, rows = self.work.resolve() / "data", []
        for host, own in with_nodules(hosts, nodules):
            path = folder / "nodules" / host.image.name
            derived_data.write_set_nodules(pair_of(host), own, path, keeps_own=True)
            rows.append(row_of(host, "lung", path))
        write_csv(folder / "nodules/manifest.csv", rows)
        figures = self._train("nodules", folder / "nodules")

        chest = derived_data.scans_in(self.data / "chest")[0]
        held_out = [pair_of(case) for case in nodules if case.split == "test"]
        for number in range(_CHESTS):
            host, path = (
                (chest, derived_data.label_of(chest)),
                folder / f"chests/{number}_image.nrrd",
            )
            derived_data.write_set_nodules(host, held_out[number::_CHESTS], path, _LEAST_NODULE_MM)
        derived_data.write_lungs(chest, lungs := folder / "lungs.nrrd")
        for name, options in (("chests", {}), ("lungs", {"region": lungs})):
            places = (self.work / "nodules", folder / "chests", self.work / name)
            figures = figures | {name: segment_and_score(*places, **options)["lesions"]}
        return figures

    def published(self) -> Figures:
        """A short run on generated scans, to have weights of the published network to time."""
        write_phantoms(self.work / "data" / "phantoms", 15)
        options = {"preset": "model2", "max_minutes": self.minutes / 3, "optimizer::lr": 0.001}
        return self._train("published", self.work / "data" / "phantoms", **options)

    def nnunet(self) -> Figures:
        """On the split that oncoseg gives `lung`. It learns from the validation cases too."""
        if not self.nnunet_python:
            return {}
        data, folder = self.work / "data/lung", self.work / "nnunet"
        for case in split_cases(self.data / "lung", CtTask()):
            (own := data / ("test" if case.split == "test" else "train")).mkdir(
                parents=True, exist_ok=True
            )
            for file in pair_of(case):
                shutil.copy(file, own)
        test, trained = data / "test", self._peer("train", data / "train", folder, self.minutes)
        self._peer("predict", folder, self.work / "nnunet-test", *derived_data.scans_in(test))
        found = score(self.work / "nnunet-test", test)
        return {"steps": trained.last_number, "dice": found["dice"]["mean"]}

    def speed(self) -> Figures:
        """Seconds for the chest scan, as gzip NRRD."""
        if not self.yardstick:
            raise SystemExit("The speed part needs --yardstick.")
        scan = self._chest()
        seconds = {
            mode: run(sys.executable, self.yardstick, scan, "--mode", mode).last_number
            for mode in self.modes
        }
        if self.nnunet_python and (self.work / "nnunet").exists():
            predicted = self._peer(
                "predict", self.work / "nnunet", self.work / "nnunet-chest", scan
            )
            seconds["nnunet"] = predicted.last_number
        figures: Figures = {"seconds": seconds}
        for name, more in (("sarcoma-0", 12), ("lung", 12), ("published", 4)):
            if (self.work / name).exists():
                figures[name] = self._time_scans(name, scan, more)
                figures[name]["times_expert"] = seconds["expert"] / figures[name]["seconds_a_scan"]
        return figures

    def training(self) -> Figures:
        finished = {
            mode: run(sys.executable, "-m", "benchmarks.training_speed", mode)
            for mode in ("plain", "oncoseg")
        }
        speeds = {mode: result.last_number for mode, result in finished.items()}
        return {"cuboids_a_second": speeds, "ratio": speeds["oncoseg"] / speeds["plain"]}

    def agreement(self) -> Figures:
        """Dice between the default path's masks and the plain path's."""
        inputs = {"sarcoma-0": self.data / "sarcoma/test", "lung": self.data / "lung"}
        figures = {}
        for name, source in inputs.items():
            folders = {engine: self.work / f"{name}-{engine}" for engine in ("auto", "plain")}
            for engine, folder in folders.items():
                bundle(
                    "inference",
                    run_dir=self.work / name,
                    input=source,
                    output_dir=folder,
                    engine=engine,
                )
            masks = (sorted(folder.glob("*_seg.nrrd")) for folder in folders.values())
            pairs = zip(*masks, strict=True)
            scores = [dice(*(open_volume(path).read() > 0 for path in pair)) for pair in pairs]
            figures[name] = {"mean": float(np.mean(scores)), "lowest": min(scores)}
        return figures

    def _train(self, name: str, dataset: Path, **options: object) -> Figures:
        options = {"dataset_dir": dataset, "max_minutes": self.minutes, **options}
        costs = train(self.work / name, **options)
        summary = read_json(self.work / name / "summary.json")
        return costs | {"dice": summary["dice"]["mean"], "lesions": summary["lesions"]}

    def _time_scans(self, name: str, scan: Path, more: int) -> Figures:
        """What `more` scans add to the whole command, which leaves out its start-up."""

        def command(count: int) -> Finished:
            folder = self.work / "batch"
            shutil.rmtree(folder, ignore_errors=True)
            (folder / "in").mkdir(parents=True)
            for number in range(count):
                shutil.copy(scan, folder / "in" / f"{number}.nrrd")
            return bundle(
                "inference",
                run_dir=self.work / name,
                input=folder / "in",
                output_dir=folder / "out",
            )

        one, many = min(command(1), command(1)), command(1 + more)
        return {
            "seconds_a_scan": (many.seconds - one.seconds) / more,
            "whole_command_for_one": one.seconds,
            "peak_gb": many.peak_gb,
            "int8": read_json(self.work / name / "recipe.json")["int8_ranges"] is not None,
        }

    def _chest(self) -> Path:
        path = self.work / "data" / "chest_image.nrrd"
        path.parent.mkdir(parents=True, exist_ok=True)
        volume = open_volume(derived_data.scans_in(self.data / "chest")[0])
        write_volume(path, volume.read(), volume.affine)
        return path

    def _off_centre(self) -> Path:
        folder = self.work / "data" / "off-centre"
        for scan in derived_data.scans_in(self.data / "sarcoma/test"):
            derived_data.write_off_centre((scan, derived_data.label_of(scan)), folder / scan.name)
        return folder

    def _peer(self, *arguments: object) -> Finished:
        return run(self.nnunet_python, _NNUNET_PEER, *arguments)


def main() -> None:
    parser = make_parser(__doc__, PARTS, "holds sarcoma/, lung/, nodules/ and chest/")
    parser.add_argument("--yardstick", type=Path, help="the plain MONAI program")
    parser.add_argument("--nnunet", type=Path, help="the python of an environment with nnunetv2")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no_stock", action="store_true", help="skip the slow yardstick mode")
    options = parser.parse_args()
    benchmark = Benchmark(
        options.data,
        options.work,
        options.yardstick,
        options.nnunet,
        options.minutes,
        options.seeds,
        ["expert"] if options.no_stock else ["stock", "expert"],
    )
    run_parts(benchmark, options, PARTS)


if __name__ == "__main__":
    main()
