"""What a user asked for: a config, its preset and their own options."""

import copy
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Any, cast

from monai.bundle import ConfigParser

from oncoseg.imaging import InputError, Row
from oncoseg.pipeline.config import components
from oncoseg.pipeline.config.options import COMMAND_OPTIONS, OPTIONS, parse_option, suggest
from oncoseg.pipeline.config.task import Task
from oncoseg.pipeline.runtime.output_folders import RECIPE
from oncoseg.pipeline.runtime.storage import read_json

_ONE_RUNS_OWN = ("run_dir", "preset", "init_from", "dry_run", "find_lr")
FOR_OTHER_TOOLS = "_for_other_tools_"  # In an exported config: the ids that the launcher skips.
BUILTIN = "builtin"  # In place of a run: the model that ships in the bundle.
_NOT_OF_THE_RECIPE = {*COMMAND_OPTIONS, "handlers", "run"}
_GIVEN_BY_TRAINING = {"optimizer": "params", "lr_scheduler": "optimizer"}


@dataclass(frozen=True)
class Config:
    files: Sequence[Path]
    overrides: Row = field(default_factory=dict)
    started: float = field(default_factory=time.time)  # Budgets count from here.

    @cached_property
    def content(self) -> Row:
        if missing := next((file for file in self.files if not file.is_file()), None):
            raise InputError(f"The config {missing} does not exist. Check the path.")
        return ConfigParser.load_config_files([str(file) for file in self.files])

    @property
    def folder(self) -> Path:
        return self.files[0].parent

    @property
    def is_exported(self) -> bool:
        return FOR_OTHER_TOOLS in self.content

    @cached_property
    def task(self) -> Task:
        return components.build(components.as_data(self.content["task"]))

    @property
    def recipe_overrides(self) -> Row:
        given = self.overrides.items()
        return {key: value for key, value in given if key.split("::")[0] not in _NOT_OF_THE_RECIPE}

    def with_options(self, texts: Mapping[str, str | None]) -> Config:
        """Check the options' names and values."""
        idle = {*self.content.get(FOR_OTHER_TOOLS, ())} - {"bundle_root"}
        names = [name for name in self.content if not name.startswith("_") and name not in idle]
        if "candidates" in self.content:  # A study passes these on to each of them.
            names += [n for n in read_json(self.folder / "train.json") if n not in _ONE_RUNS_OWN]
        for name in texts:
            if name.split("::")[0] not in names:
                raise InputError(
                    f"--{name} is not an option of {self.files[0].name}. "
                    f"{suggest(name, names, '--')} --help lists them all."
                )
        return replace(self, overrides={name: parse_option(name, t) for name, t in texts.items()})

    def option(self, name: str) -> Any:
        """The user's value, else the preset's, else the config's."""
        if name == "run_dir" and self.is_exported:  # It belongs to the bundle that it lies in.
            return self.folder.resolve().parent
        if name in self.overrides:
            value = self.overrides[name]
        else:
            value = (self.content if name == "preset" else self.content | self._preset).get(name)
            value = parse_option(name, value) if isinstance(value, str) else value
        is_builtin = name in ("run_dir", "init_from") and value == Path(BUILTIN)
        return builtin_model(self.task.name) if is_builtin else value

    def settings[Settings](self, kind: type[Settings]) -> Settings:
        values = {}
        for each in fields(cast(Any, kind)):
            name, own = each.name, cast(type, each.type)
            value = self.settings(own) if is_dataclass(own) else self.option(name)
            if value is not None:
                values[name] = value
            elif each.default is each.default_factory:  # It has neither.
                form, meaning = OPTIONS[name][1:]
                raise InputError(f"--{name} is missing. Give --{name} {form}. {meaning}")
        return kind(**values)

    def merged(self, plan: Mapping[str, Any] | None = None) -> Row:
        """The config, the preset, the plan and the overrides. Each replaces those before it."""
        parser = ConfigParser(copy.deepcopy(self.content))
        overrides = {k: v for k, v in self.overrides.items() if k not in COMMAND_OPTIONS}
        for layer in (self._preset, plan or {}, overrides):
            for key, value in copy.deepcopy(layer).items():
                try:
                    parser[key] = value
                except KeyError, IndexError, TypeError, ValueError:
                    raise InputError(f"--{key} names nothing in the config. Check it.") from None
        return parser.get()

    def recipe(self, plan: Mapping[str, Any] | None = None) -> Row:
        """With its references resolved, and its components as data."""
        skipped = {*_NOT_OF_THE_RECIPE, *self.content.get(FOR_OTHER_TOOLS, ())}
        data = components.as_data({k: v for k, v in self.merged(plan).items() if k not in skipped})
        for name, argument in _GIVEN_BY_TRAINING.items():  # MONAI's own configs spell them out.
            if isinstance(data.get(name), dict):
                data[name].pop(argument, None)
        try:
            resolver = ConfigParser(data)
            return json.loads(json.dumps({key: resolver.get_parsed_content(key) for key in data}))
        except (KeyError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"The config cannot be resolved: {error}") from None

    @cached_property
    def _preset(self) -> Row:
        name = self.option("preset")
        if name is not None and name not in (names := preset_names(self.folder)):
            raise InputError(f"--preset {name} does not exist. Choose from {', '.join(names)}.")
        return _with_base(self.folder / "presets" / f"{name}.json") if name else {}


def builtin_model(task: str) -> Path:
    if Path(BUILTIN, RECIPE).exists():
        raise InputError(f"`{BUILTIN}` is also a run in this folder. Give that by its full path.")
    folder = Path(str(resources.files(f"oncoseg.bundles.{task}")), "models")
    if not (folder / RECIPE).is_file():
        raise InputError(f"The {task} bundle has no built-in model. Train one with train.json.")
    return folder


def preset_names(bundle: Path) -> list[str]:
    return sorted(file.stem for file in bundle.glob("presets/[!_]*.json"))


def _with_base(file: Path) -> Row:
    """A preset holds what differs from its `_base_`."""
    own = read_json(file)
    base = _with_base(file.with_name(own.pop("_base_"))) if "_base_" in own else {}
    return {key: value for key, value in base.items() if key.split("::")[0] not in own} | own
