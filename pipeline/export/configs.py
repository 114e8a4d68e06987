"""An exported bundle's configs: the task's own, with the run's components under MONAI's ids."""

import shutil
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from torch import nn

from oncoseg.imaging import VERSION
from oncoseg.networks.tracing import example_input, input_layout
from oncoseg.pipeline.config.components import known_path
from oncoseg.pipeline.config.config import FOR_OTHER_TOOLS
from oncoseg.pipeline.export.code import renamed
from oncoseg.pipeline.inference.model import EXPORTED_IDS, TrainedModel
from oncoseg.pipeline.model.scales import SCALE_RULES
from oncoseg.pipeline.model.stored_recipe import MONAI_SYNTAX
from oncoseg.pipeline.runtime.storage import read_json, write_json

_SCHEMA = (
    "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/"
    "meta_schema_20240725.json"
)
# MONAI tells a config nothing of where it lies, and only `run` puts the bundle on the path. Every
# tool of MONAI does hold the config's own path, as `config_file`.
_ROOT = (
    "$next((str(pathlib.Path(file).resolve().parents[1]) "
    "for frame, _ in traceback.walk_stack(sys._getframe()) "
    "if isinstance(file := frame.f_locals.get('config_file'), str)), '.')"
)
_CHANNELS = {
    1: ("scaled HU",),
    3: ("red", "green", "blue"),
    6: ("soft tissue", "lung", "contrast to the mark", "mark", "distance", "size"),
}
_FINDING_CODE = {
    "imports": ["$import pathlib", "$import sys", "$import traceback"],
    "bundle_root": _ROOT,
    "code": "$sys.path.insert(0, str(@bundle_root))",
    "initialize": ["@code"],
}


def write_configs(
    folder: Path, model: TrainedModel, network: nn.Module, package: str, requirements: Sequence[str]
) -> None:
    source = Path(str(resources.files(f"oncoseg.bundles.{model.task.name}")))
    inference, evaluation = (read_json(source / f"{n}.json") for n in ("inference", "evaluate"))
    test = {name: inference[name] for name in ("trust_code", "device", "engine", "task")}
    test["run"] = inference["run"] | {"command": "self_test"}
    configs = {
        "inference": _inference(inference, model),
        "evaluate": {**evaluation, FOR_OTHER_TOOLS: []},
        "self_test": {"_desc_": "Check that this bundle works here.", **test, FOR_OTHER_TOOLS: []},
    }
    for name, config in configs.items():
        config.pop("run_dir", None)
        write_json(folder / f"{name}.json", _on_own_code(config, package, name == "inference"))
    write_json(folder / "metadata.json", _metadata(source, model, network, requirements))
    shutil.copyfile(source / "logging.conf", folder / "logging.conf")


def _inference(config: dict[str, Any], model: TrainedModel) -> dict[str, Any]:
    run = config.pop("run")
    del config["postprocessing"]
    trained = "oncoseg.pipeline.export.trained"
    copy = {"_target_": "CopyItemsd", "keys": "image", "names": "scan"}
    as_stored = {"_target_": f"{trained}.AsStoredd", "key": "pred"}
    scaling = {"_target_": f"{trained}.FindScaled", "bundle_root": "@bundle_root"}
    has_rule = any(map(model.run.recipe.get, SCALE_RULES))
    chain = ["@loading", *[scaling | {"trust_code": "@trust_code"}] * has_rule, copy, "@to_input"]
    wrappers = {
        "network_def": {"_target_": f"{trained}.trained_network", "bundle_root": "@bundle_root"},
        "preprocessing": {"_target_": "Compose", "transforms": chain},
        "postprocessing": {"_target_": "Compose", "transforms": ["@to_mask", as_stored]},
        **_FINDING_CODE,
    }
    steps = {own: _as_config(model.predictor.model[name]) for name, own in EXPORTED_IDS.items()}
    return {**config, **steps, **wrappers, FOR_OTHER_TOOLS: [*wrappers], "run": run}


def _as_config(data: Any) -> Any:
    if isinstance(data, list):
        return [_as_config(item) for item in data]
    if not isinstance(data, dict):
        return data
    arguments = {key: _as_config(value) for key, value in data.items()}
    name = arguments.pop("component", None)
    return {"_target_": known_path(name) or name, **arguments} if name else arguments


def _on_own_code(config: Any, package: str, finds_it: bool) -> Any:
    if isinstance(config, list):
        return [_on_own_code(item, package, finds_it) for item in config]
    if not isinstance(config, dict):
        return config
    result = {key: _on_own_code(value, package, finds_it) for key, value in config.items()}
    if result.get("_target_", "").startswith("oncoseg."):
        result["_target_"] = renamed(result["_target_"], package)
        result |= {"_requires_": "@code"} if finds_it else {}
    return result


def _metadata(
    source: Path, model: TrainedModel, network: nn.Module, requirements: Sequence[str]
) -> dict[str, Any]:
    versions = dict(line.partition(";")[0].split("==") for line in requirements)
    channels, multiples = input_layout(network)
    outputs = network(example_input(network)).shape[1]
    # MONAI parses the metadata along with the configs.
    names = [f"label {n}" if n.startswith(MONAI_SYNTAX) else n for n in [*model.labels, "cores"]]
    shape = [f"{multiple}*n" for multiple in multiples]
    tensor = {"type": "image", "spatial_shape": shape, "dtype": "float32", "is_patch_data": True}
    image = {
        **tensor,
        "format": "magnitude",
        "modality": "CT" if len(multiples) == 3 else "microscopy",
        "num_channels": channels,
        "value_range": [0, 1],
        "channel_def": dict(enumerate(_CHANNELS.get(channels, ()))),
    }
    # MONAI Label reads a channel's key as the mask's value.
    values = [merged[0] for merged in model.labels.values()]
    pred = {
        **tensor,
        "format": "logits",
        "num_channels": outputs,
        "value_range": [],
        "channel_def": {0: "background", **dict(zip(values, names, strict=False))},
    }
    return {"schema": _SCHEMA, **read_json(source / "metadata.json")} | {
        "version": "1.0.0",
        "changelog": {"1.0.0": f"Exported by oncoseg {VERSION}."},
        "monai_version": versions["monai"],
        "pytorch_version": versions["torch"],
        "numpy_version": versions["numpy"],
        "required_packages_version": versions,
        "description": "A trained model. docs/README.md has its data, scores and limits.",
        "data_source": "Generated data" if model.run.generated else "The sender's own images",
        "network_data_format": {"inputs": {"image": image}, "outputs": {"pred": pred}},
    }
