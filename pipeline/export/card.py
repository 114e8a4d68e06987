"""The model card. It is given counts and means only, so it cannot name a case."""

from collections import Counter
from pathlib import Path

import jinja2

from oncoseg.imaging import VERSION
from oncoseg.pipeline.cohort.cases import SPLITS
from oncoseg.pipeline.evaluation.metrics import METRICS, OBJECT_METRICS
from oncoseg.pipeline.export.code import PYTHON
from oncoseg.pipeline.inference.model import TrainedModel
from oncoseg.pipeline.runtime.storage import read_json
from oncoseg.pipeline.runtime.tables import read_table


def model_card(model: TrainedModel, run_dir: Path, onnx_sizes: str) -> str:
    cohort = read_table(model.folder / "cohort.csv", ("status", "split", "patient"))
    rows = [row for row in cohort if row["status"] == "used"]
    cases = Counter(row["split"] for row in rows)
    patients = Counter(split for split, _ in {(row["split"], row["patient"]) for row in rows})
    summary = read_json(run_dir / "summary.json")
    history = read_table(model.folder / "history.csv", ("epoch", "steps"))
    scored = {"All": summary, **summary.get("labels", {})}
    names = [name for name in (*METRICS, *OBJECT_METRICS) if name in summary]
    template = (Path(__file__).parent / "templates" / "card.md").read_text(encoding="utf-8")
    return jinja2.Template(template, trim_blocks=True, keep_trailing_newline=True).render(
        version=VERSION,
        python=".".join(map(str, PYTHON)),
        name=model.task.name,
        takes_marks=model.task.takes_marks,
        words=model.task.words,
        notices=model.notices,
        labels=model.labels,
        splits=[(split, cases[split], patients[split]) for split in SPLITS],
        profile=model.run.profile if model.task.name == "ct3d" else {},  # Early 2D runs stored one.
        least_agreement=model.run.flagged_below,
        options=model.run.origin["options"],
        recipe=model.run.recipe | model.predictor.model,
        training={name: history[-1][name] for name in ("epoch", "steps")},
        scores={label: {name: own[name] for name in names} for label, own in scored.items()},
        counts=summary[model.task.words.count_key],
        model_labelled=summary.get("model_labelled"),
        onnx_sizes=onnx_sizes,
        folds=1 + len(model.partners),
    )
