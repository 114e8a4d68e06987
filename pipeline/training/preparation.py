"""From a config to a run: a new one with its plan, or a stored one that the config matches."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from oncoseg.imaging import InputError, Row
from oncoseg.imaging.measurements.out_of_distribution import StatisticRanges, ranges_of
from oncoseg.pipeline.cohort.cases import used
from oncoseg.pipeline.cohort.selection import Cohort, select_cohort
from oncoseg.pipeline.config.components import parts_of
from oncoseg.pipeline.config.config import Config
from oncoseg.pipeline.config.settings import TrainSettings
from oncoseg.pipeline.config.task import Choice, Task
from oncoseg.pipeline.model.run_folder import is_run, load_run, require_known_code
from oncoseg.pipeline.model.spec import ModelSpec, lineage_of
from oncoseg.pipeline.model.stored_recipe import check_recipe
from oncoseg.pipeline.runtime.progress import say
from oncoseg.pipeline.runtime.storage import digest, read_json
from oncoseg.pipeline.synthetic.generation import GENERATED_MARKER
from oncoseg.pipeline.training.budget import Budget
from oncoseg.pipeline.training.parts import fit_parts, sizes_for_network

_CORES = "MarkCoresd"


@dataclass
class Setup:
    run: ModelSpec
    cohort: Cohort
    is_new: bool
    parent: ModelSpec | None = None


def set_up(config: Config, folder: Path, budget: Budget, device: torch.device) -> Setup:
    settings = config.settings(TrainSettings)
    origin = _origin(config, settings)
    stored = load_run(folder) if is_run(folder) and not settings.is_dry else None
    if stored:
        _require_same_request(folder, stored.origin, origin)
        require_known_code(folder, stored.recipe, trusted=config.recipe())
    source = None if stored else settings.init_from
    parent = load_run(source, "--init_from") if source else None
    if parent and source and not settings.trust_code:
        require_known_code(source, parent.model(), trusted=config.recipe())

    inherited = parent.seen_in_training if parent else []
    inherited = stored.origin.get("inherited_images", []) if stored else inherited
    dataset_dir = settings.dataset_dir or _generate(config.task, folder)
    cohort = select_cohort(
        config,
        dataset_dir,
        stored,
        parent,
        inherited,
        # Preparing reads every case again.
        on_forecast=lambda seconds: budget.make_room_for(budget.spent + seconds),
        kept_splits=folder / "splits.csv" if stored else None,
        cache=settings.cache_for(folder),
    )
    say(cohort.summary())
    if stored:
        if stored.origin.get("data") != cohort.digest:
            raise _another_run(folder, "other data, or another split of it")
        return Setup(replace(stored, profile=stored.profile or _profile(cohort)), cohort, False)

    plan = _inherit(config, settings, parent, cohort) if parent else {}
    firsts = [merged[0] for merged in cohort.labels.values()]
    values: Row = {"label_count": len(firsts), "label_values": firsts}
    if "output_count" in config.content:  # The cores of objects are one more output.
        values["output_count"] = len(firsts) + _has_cores(config.recipe())
    draft = config.recipe(values | {name: choice.value for name, choice in plan.items()})
    training = [case.fingerprint for case in cohort.split("train")]
    if draft["planned"]:
        plan |= config.task.planner.plan(training, draft, device, budget.minutes)

    def recipe_of(plan: Mapping[str, Choice]) -> Row:
        recipe = config.recipe(values | {name: choice.value for name, choice in plan.items()})
        if parent and _has_cores(recipe) and not _has_cores(parent.recipe):
            steps = recipe["preprocessing"]["transforms"]
            steps[:] = [step for step in steps if step["component"] != _CORES]
        kept = config.task.planner.model_components
        return recipe | ({name: parent.recipe[name] for name in kept} if parent else {})

    plan |= sizes_for_network(recipe_of(plan), plan)
    recipe = fit_parts(recipe_of(plan), cohort, is_inherited=parent is not None)
    for name in config.recipe_overrides:  # Validation data does not overrule the user.
        place = name.split("::")
        ((recipe["tuning"] or {}).get(place[0]) or {}).pop(place[-1], None)
    try:
        check_recipe(recipe)  # Or the run could not be opened again.
    except ValueError as error:
        raise InputError(f"The config is not valid ({error}). Check that entry.") from None
    taught = (case for case in used(cohort.cases) if case.split != "test")
    learnt = [own for case in taught for own in sorted(case.fingerprint.known_by)]
    run = ModelSpec(
        recipe,
        cohort.labels,
        (dataset_dir / GENERATED_MARKER).exists(),
        settings.seed,
        {name: {"value": own.value, "reason": own.reason} for name, own in plan.items()},
        origin | {"data": cohort.digest, "inherited_images": inherited},
        sorted({*learnt, *inherited}),
        profile=_profile(cohort, parent),
        segments=cohort.mapping.segments,
        planes=settings.cohort.planes.choice(parent.planes if parent else {}),
        ancestors=lineage_of(parent),
    )
    return Setup(run, cohort, is_new=True, parent=parent)


def _has_cores(recipe: Row) -> bool:
    return any(part["component"] == _CORES for part in parts_of(recipe["preprocessing"]))


def _profile(cohort: Cohort, parent: ModelSpec | None = None) -> StatisticRanges:
    """A fine-tuned model is at home with its parent's real images too."""
    cases = [case for case in used(cohort.cases) if case.split != "test"]
    inherited = parent.profile if parent and not parent.generated else None
    return ranges_of([case.fingerprint.statistics for case in cases], inherited)


def _generate(task: Task, folder: Path) -> Path:
    say("No --dataset_dir was given: training on generated data, for demonstration only.")
    task.generate(folder / "generated")
    return folder / "generated"


def _origin(config: Config, settings: TrainSettings) -> Any:
    metadata, pretrained = config.folder / "metadata.json", settings.pretrained
    recipe, generated = config.recipe(), settings.dataset_dir is None
    # A demo needs no download.
    start = {"pretrained": not generated if pretrained is None else bool(pretrained)}
    return {
        "options": {
            **{"preset": settings.preset, "labels": settings.cohort.labels, "seed": settings.seed},
            "init_from": settings.init_from is not None,
            "dataset_dir": not generated,
            **(start if "encoder" in recipe["network_def"] else {}),
            **config.recipe_overrides,
        },
        "config": digest(recipe),
        "bundle_version": read_json(metadata).get("version") if metadata.is_file() else None,
    }


def _require_same_request(folder: Path, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    names = {*old["options"], *new["options"]}
    if changed := sorted(n for n in names if old["options"].get(n) != new["options"].get(n)):
        raise _another_run(folder, f"another recipe: it differs in --{', --'.join(changed)}")
    # A later release may ship another config. The run then goes on with the recipe that it stored.
    if old.get("config") != new["config"] and old.get("bundle_version") == new["bundle_version"]:
        raise _another_run(folder, "another recipe: the config has changed since")


def _another_run(folder: Path, what: str) -> InputError:
    return InputError(
        f"{folder} holds a run with {what}. Repeat its command to resume it, or choose another "
        "--run_dir."
    )


def _inherit(
    config: Config, settings: TrainSettings, parent: ModelSpec, cohort: Cohort
) -> dict[str, Choice]:
    """The parent's weights only mean something with its network, spacing and intensities."""
    source = settings.init_from
    if len(cohort.labels) != len(parent.labels):
        raise InputError(
            f"--init_from {source} has {len(parent.labels)} labels, not {len(cohort.labels)}. "
            "Match them with --labels."
        )
    if settings.preset != parent.origin["options"]["preset"]:
        raise InputError(
            f"--init_from {source} was trained with --preset {parent.origin['options']['preset']}. "
            "Fine-tune it with the same one."
        )
    names = config.task.planner.model_entries
    for name, value in config.recipe_overrides.items():
        is_fixed = name.split("::")[0] in (*config.task.planner.model_components, *names)
        if is_fixed and value != parent.origin["options"].get(name, parent.recipe.get(name)):
            raise InputError(f"--{name} is fixed by --init_from {source}. Leave it out.")
    return {name: Choice(parent.recipe[name], "As in the run it starts from.") for name in names}
