"""Changes to the CT recipe, judged by paired differences over folds that are cut off-centre.

    python -m benchmarks.folds SET --work WORK --steps STEPS [NAME='{"option": value}'...]

The set's test split takes no part. Runs of the same NAME and STEPS in WORK are kept.
"""

import argparse
from pathlib import Path

from benchmarks.cohorts import pair_of, row_of, split_cases
from benchmarks.commands import train
from benchmarks.derived_data import write_off_centre
from oncoseg.bundles.ct3d.task import CtTask
from oncoseg.imaging import Row
from oncoseg.pipeline.cohort.splits import deal_folds
from oncoseg.pipeline.config.parsers import as_text, json_object
from oncoseg.pipeline.evaluation.intervals import DIFFERENCE, describe
from oncoseg.pipeline.runtime.tables import read_table, write_csv

FOLDS = 3
# A fold's one validation case would choose the epoch and the filters mostly by chance.
_UNTUNED: Row = {"max_epochs": 1, "tuning": "null", "postprocessing::min_confidence": 0.9}


def write_folds(source: Path, folder: Path) -> None:
    folds = deal_folds(split_cases(source, CtTask()), FOLDS)
    for fold, held_out in enumerate(folds):
        rest = [case for other in folds if other is not held_out for case in other]
        splits = ("val" if case.patient == rest[0].patient else "train" for case in rest)
        rows = [row_of(c, source.name) | {"split": s} for c, s in zip(rest, splits, strict=True)]
        for case in held_out:
            write_off_centre(pair_of(case), path := folder / "off-centre" / case.image.name)
            rows.append(row_of(case, source.name, path) | {"split": "test"})
        write_csv(folder / str(fold) / "manifest.csv", rows)


def held_out_dice(work: Path, name: str, options: Row) -> dict[str, float]:
    """By patient."""
    scores = {}
    for fold in range(FOLDS):
        run_dir = work / f"{name}-{options['steps_per_epoch']}-{fold}"
        train(run_dir, dataset_dir=work / f"data/{fold}", **options)
        scores |= {r["patient"]: float(r["dice"]) for r in read_table(run_dir / "metrics.csv")}
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("set", type=Path)
    parser.add_argument("changes", nargs="*", metavar="NAME=OPTIONS")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--steps", type=int, required=True)
    given = parser.parse_args()
    work, options = given.work.resolve(), _UNTUNED | {"steps_per_epoch": given.steps}
    if not (work / "data").exists():
        write_folds(given.set, work / "data")
    default = held_out_dice(work, "default", options)
    print("default", describe([*default.values()], [*default]))
    for name, text in (change.split("=", 1) for change in given.changes):
        changed = {key: as_text(value) for key, value in json_object(text).items()}
        own = held_out_dice(work, name, options | changed)
        gains = [own[patient] - score for patient, score in default.items()]
        print(name, describe(gains, [*default], DIFFERENCE))


if __name__ == "__main__":
    main()
