"""Opening a run folder, or an exported zip."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from torch import nn
from torch.overrides import TorchFunctionMode

from oncoseg.imaging import InputError
from oncoseg.networks.adapters import as_label_logits
from oncoseg.networks.tracing import input_layout
from oncoseg.pipeline.config import components
from oncoseg.pipeline.config.config import BUILTIN
from oncoseg.pipeline.model.spec import FORMAT_VERSION, ModelSpec
from oncoseg.pipeline.model.stored_recipe import check_recipe, first_fault, forget_weight_files
from oncoseg.pipeline.runtime.output_folders import RECIPE
from oncoseg.pipeline.runtime.storage import StoredFile, file_digest, load_tensors, read_json

WEIGHTS, STATE, FOLD = "model.pt", "state.pt", "fold_"
_STORED_RUN = TypeAdapter(ModelSpec)


def is_run(folder: Path) -> bool:
    return (folder / RECIPE).is_file()


def fold_folders(folder: Path) -> list[Path]:
    """The runs of a study's candidate, or else `folder` alone."""
    return (not is_run(folder) and sorted(folder.glob(f"{FOLD}*/"))) or [folder]


def load_run(folder: Path, option: str = "--run_dir", fold: int = 0) -> ModelSpec:
    """`folder` may be an exported bundle too, zipped or not, with further folds."""
    with _model_files(folder, fold) as files:
        if fold and not (files / RECIPE).is_file():
            raise InputError(f"{folder} has lost its {FOLD}{fold}. Get a new copy.")
        if not (files / RECIPE).is_file():
            raise InputError(
                f"{option} {folder} is not a run folder: it has no {RECIPE}. "
                "Give the folder that train.json wrote, or the zip that export.json wrote. "
                f"For the model that comes with a 2D bundle, give {option} {BUILTIN}."
            )
        content = read_json(files / RECIPE)
    version = content.pop("format_version", None) if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{folder / RECIPE} is not a run's recipe. Restore it.")
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} has the newer format {version}. Upgrade oncoseg.")
    try:
        return _as_run(content)
    except (ValueError, ImportError) as error:
        cause = first_fault(error) if isinstance(error, ValidationError) else error
        raise InputError(f"{folder / RECIPE} cannot be used ({cause}). Restore it.") from None


def _as_run(content: Any) -> ModelSpec:
    run = _STORED_RUN.validate_json(json.dumps(content))
    check_recipe(run.recipe)
    if any("component" in tuned for tuned in run.tuned.values()):
        raise ValueError("tuned names a component")
    if run.tuned:
        check_recipe(run.recipe | run.model())
    forget_weight_files(run.recipe)
    return run


def require_known_code(folder: Path, recipe: Any, trusted: Any = None) -> None:
    """Refuse a stored component from outside the table, unless the `trusted` recipe has it too."""
    foreign = components.foreign_components(recipe) - components.foreign_components(trusted)
    if foreign:
        raise InputError(
            f"{folder / RECIPE} names code from outside oncoseg: {', '.join(sorted(foreign))}. "
            "If you trust whoever made this run, add --trust_code."
        )


def build_network(recipe: Mapping[str, Any], **extra: Any) -> nn.Module:
    """Whoever wrote it, it gives one logit for each label."""
    network = components.build(recipe["network_def"], **extra)
    if "background_channel" in recipe:
        network.register_forward_hook(partial(as_label_logits, recipe["background_channel"]))
    if "size_multiple" in recipe:
        network.size_multiple = (recipe["size_multiple"],) * len(input_layout(network)[1])
    return network


class _WithoutRandomWeights(TorchFunctionMode):
    """Drawing weights that a file will replace takes most of the time to build a network."""

    _DRAWS = ("kaiming_uniform_", "uniform_", "normal_")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensor = args[0] if args else (kwargs or {}).get("tensor")
        if isinstance(tensor, nn.Parameter) and func.__name__ in self._DRAWS:
            return tensor
        return func(*args, **kwargs or {})


def load_network(folder: Path, run: ModelSpec, fold: int = 0) -> nn.Module:
    with _WithoutRandomWeights():
        network = build_network(run.recipe)
    with _model_files(folder, fold) as files:
        file = files / WEIGHTS
        if run.weights_sha256 and not (file.is_file() and file_digest(file) == run.weights_sha256):
            raise InputError(f"{file} is missing or was altered after export. Get a new copy.")
        if not file.is_file():
            raise InputError(f"{folder} has no {WEIGHTS} yet. Run its train.json command again.")
        weights = load_tensors(file)
    try:
        network.load_state_dict(weights)
    except RuntimeError, TypeError, AttributeError:
        raise InputError(f"{folder / WEIGHTS} does not fit the network. Restore it.") from None
    if unknown := set(run.int8_ranges or {}) - dict(network.named_modules()).keys():
        raise InputError(f"{folder / RECIPE} has a range for no layer: {min(unknown)}. Restore it.")
    if not all(weight.sum().isfinite() for weight in network.state_dict().values()):
        raise InputError(f"{folder / WEIGHTS} holds values that are not numbers. Restore it.")
    return network.eval()


@contextmanager
def _model_files(source: Path, fold: int) -> Iterator[StoredFile]:
    """Where the recipe and the weights lie. Nothing is unpacked from a zip."""
    below = f"{FOLD}{fold}/" if fold else ""
    if not source.is_file():
        yield (source / "models" if is_run(source / "models") else source) / below
        return
    try:
        with zipfile.ZipFile(source) as archive:
            names = (n for n in archive.namelist() if f"/{n}".endswith(f"/models/{RECIPE}"))
            yield zipfile.Path(archive, next(names, RECIPE).removesuffix(RECIPE) + below)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{source} is not a whole zip ({error}). Get a new copy.") from None
