"""`evaluate.json`: score a folder of masks, or a model, against a data set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from oncoseg.imaging import ImageSource, InputError, Row, Segmentation
from oncoseg.imaging.label_mapping import LabelMapping
from oncoseg.imaging.labels import LabelChoice, Labels, label_each, mapping_for
from oncoseg.imaging.marks import marks_of
from oncoseg.pipeline.cohort.cases import Case, each_case, left_out_lines, notices, updated, used
from oncoseg.pipeline.cohort.fingerprints import read_case
from oncoseg.pipeline.cohort.label_mappings import settle_mapping, with_one_meaning_of_white
from oncoseg.pipeline.cohort.layouts import UNREVIEWED, cases_of
from oncoseg.pipeline.cohort.marks import with_marks
from oncoseg.pipeline.cohort.splits import OWN_OUTPUT
from oncoseg.pipeline.cohort.versions import Versions
from oncoseg.pipeline.config.config import Config
from oncoseg.pipeline.config.settings import EvaluateSettings, OutputSettings
from oncoseg.pipeline.config.task import Task
from oncoseg.pipeline.evaluation.choice import with_splits, with_their_patients
from oncoseg.pipeline.evaluation.predictions import find_predictions, is_own_output, read_prediction
from oncoseg.pipeline.evaluation.scoreboard import Scoreboard, score_on_all_ranks
from oncoseg.pipeline.inference.job import InferenceJob
from oncoseg.pipeline.inference.model import TrainedModel
from oncoseg.pipeline.inference.outputs import Outputs
from oncoseg.pipeline.inference.regions import with_regions
from oncoseg.pipeline.inference.segmenters import ModelSegmenter
from oncoseg.pipeline.reports.page import show_report, write_report
from oncoseg.pipeline.runtime.output_folders import RECORDS, require_free_for_results
from oncoseg.pipeline.runtime.progress import listing, say
from oncoseg.pipeline.runtime.tables import read_table, write_csv

_LEARNT = "the model has learnt them (--split train scores them all the same)"
_LEARNT_TABLE = "metrics_of_learnt.csv"


def evaluate(config: Config) -> Row:
    """Return the content of `summary.json`."""
    task, settings = config.task, config.settings(EvaluateSettings)
    dataset_dir, output_dir = settings.dataset_dir, settings.output_dir
    predictions = settings.predictions or output_dir / "predictions"
    if not (settings.predictions or settings.run_dir):
        raise InputError("--predictions is missing. Give a folder of masks, or give --run_dir.")
    if settings.predictions and not predictions.is_dir():
        raise InputError(f"--predictions {predictions} is not a folder. Check the path.")
    if settings.predictions and settings.region:
        raise InputError("--region limits a model. Give it with --run_dir, not --predictions.")
    require_free_for_results(output_dir, ("cases.csv", "cohort.csv"))
    model = None if settings.predictions else _model_for(config, settings.cohort.labels)
    cohort = cases_of(dataset_dir, task, settings.cohort, model.run.planes if model else {})
    inherited = model.run.mapping if model else None
    mapping = settle_mapping(cohort, task, settings.cohort.labels, inherited)
    cohort = with_splits(cohort, task, mapping, settings, model)
    cases = [case for case in cohort if case.label and settings.split in ("all", case.split)]
    if not cases:
        raise InputError(f"No case with a mask is in the {settings.split} split. Use --split all.")
    extra: Row = {}
    shown = []
    if model:
        outputs = Outputs(
            ModelSegmenter(model), OutputSettings(output_dir=predictions), keeps_corrections=False
        )
        cases = with_regions(cases, settings.region, task) if settings.region else cases
        if task.takes_marks:
            cohort = updated(cohort, cases := _marked(cases, cohort, task, mapping, settings))
            cases = used(cases)
        (job := InferenceJob(outputs, cases)).run()
        paths = zip(cases, map(outputs.mask_path, job.cases), strict=True)
        files = {case.name: Versions.of([path], task.formats) for case, path in paths}
        extra = {"flagged": len(job.flagged), "generated_data": model.run.generated}
        shown = [job.flag_notice(len(cases))] if job.flagged else []
    else:
        files = find_predictions(predictions, task, cases, dataset_dir)

    images = model.seen_in_training if model else set()
    seen = {case.name for case in cohort if case.fingerprint.known_by & images}
    seen |= {name for name, versions in files.items() if versions.maker.has_learnt}
    learnt = set() if settings.split in ("train", "val") else with_their_patients(cohort, seen)
    labels = model.labels if model else mapping.labels

    while True:  # Once more if the masks show that 255 is ignored in all of them.
        work = partial(_score, task, mapping, labels, files, settings.cohort.reviewed)
        board, read = score_on_all_ranks(work, [c for c in cases if c.name not in learnt])
        apart, known = score_on_all_ranks(work, [c for c in cases if c.name in learnt])
        read += known
        if mapping == (mapping := with_one_meaning_of_white(board.whites | apart.whites, mapping)):
            break
    cases, cohort = updated(cases, read), updated(cohort, read)
    true = board.true_values | apart.true_values
    predicted = board.predicted_values | apart.predicted_values
    _require_matching_values(labels, true, predicted, settings)
    scored = [case for case in cases if not case.left_out]
    if all(case.name in learnt for case in scored):
        causes = {case.left_out or _LEARNT for case in cases}
        raise InputError(f"No case is left to score: {'; '.join(sorted(causes))}.")

    names = labels or label_each(true | predicted or {1})
    left_out = [{"case": c.name, "reason": c.left_out} for c in cohort if c.left_out]
    extra["left_out"] = len(left_out)
    if reviewed := sum(bool(case.maker.model) for case in scored):
        extra["model_labelled"] = reviewed
    (output_dir / _LEARNT_TABLE).unlink(missing_ok=True)
    if rows := apart.rows(names):
        write_csv(output_dir / _LEARNT_TABLE, rows)
        extra["learnt"] = apart.summarise(rows)
        shown.append(
            f"Scored apart: {len(rows)} cases that the model has learnt, or of the same "
            f"{task.words.patients}, with Dice {extra['learnt']['dice']['mean']:.3f}."
        )
    results = board.write(output_dir, names, extra)
    shown += notices(cases)
    if edited := [name for name, own in files.items() if own.record and not own.maker.model]:
        shown.append(f"{listing(edited)}: the prediction was corrected, so it is not the model's.")
    for line in left_out_lines(cohort) + shown:
        say(line)
    shown += [task.words.generated_notice] if _is_from_generated_model(predictions) else []
    page = {"notices": shown, "left_out": left_out, **results}
    write_report(output_dir, "evaluation.html", task.words, **page)
    say(board.headline(results["summary"]))
    show_report(output_dir)
    return results["summary"]


def _marked(
    cases: Sequence[Case],
    cohort: Sequence[Case],
    task: Task,
    mapping: LabelMapping,
    settings: EvaluateSettings,
) -> list[Case]:
    """With the user's marks, or else with marks that are made from the true masks."""

    def from_mask(case: Case) -> Case:
        truth = read_case(case, task, mapping)[2]
        mask = truth.union_of(mapping.labels or label_each(truth.values())).mask
        return replace(case, marks=marks_of(mask, settings.mark))

    if settings.marks:
        given, faults = with_marks(cohort, settings.marks, settings.dataset_dir)
        if faults:
            raise InputError("\n  ".join(faults))
        cases = updated(cases, given)
    else:
        cases = [*each_case(from_mask, cases, task, "Marking")]
    return [case if case.marks else replace(case, left_out="it has no mark") for case in cases]


def _require_matching_values(
    labels: Labels, true: set[int], predicted: set[int], settings: EvaluateSettings
) -> None:
    held = f"The masks in {settings.dataset_dir} hold {sorted(true)}"
    if not labels and true and predicted and not true & predicted:
        raise InputError(
            f"{held}, but those in {settings.predictions} hold {sorted(predicted)}. Say which go "
            f"together, as in --labels tumour={min(true)}+{min(predicted)}."
        )
    if not settings.predictions and true and true.isdisjoint(chain(*labels.values())):
        raise InputError(
            f"{held}, and the model's labels are {labels}. Say which go together, as in "
            f"--labels {min(labels)}={min(true)}."
        )
    for name, values in (labels if settings.predictions else {}).items():
        if (present := true | predicted) and not present & set(values):
            raise InputError(
                f"--labels asks for {name}, but the masks hold only {sorted(present)}."
            )


def _score(
    task: Task,
    mapping: LabelMapping,
    labels: Labels,
    files: Mapping[str, Versions],
    is_reviewed: bool,
    cases: Sequence[Case],
) -> tuple[Scoreboard, list[Case]]:
    def predict(case: Case, image: ImageSource, _: Segmentation) -> Segmentation | str:
        prediction = read_prediction(task.formats, files[case.name], image, mapping)
        if case.maker.model and not is_reviewed:
            return UNREVIEWED
        return OWN_OUTPUT if is_own_output(case, prediction) else prediction

    board = Scoreboard(task)
    return board, board.score(cases, mapping, labels, predict)


def _model_for(config: Config, choice: LabelChoice | None) -> TrainedModel:
    """With a `choice`, it writes the values that the data set has: by name, else in order."""
    model = TrainedModel.of(config)
    if choice:
        labels = mapping_for(choice).labels
        if len(labels) != len(model.labels):
            raise InputError(f"--labels must give a value to each of {', '.join(model.labels)}.")
        order = model.labels if labels.keys() == model.labels.keys() else labels
        model.relabel({name: labels[name] for name in order})
    return model


def _is_from_generated_model(predictions: Path) -> bool:
    table = predictions / "cases.csv"
    is_ours = (predictions / RECORDS).is_dir() and table.is_file()
    rows = read_table(table, ("case",)) if is_ours else []
    return any(row.get("trained_on") == "generated data" for row in rows)
