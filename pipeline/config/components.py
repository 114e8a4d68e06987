"""Components as data: `{"component": NAME, **arguments}`, with names from one table.

A run stores its recipe this way, so that modules can move, and a run that someone sent cannot name
arbitrary code.
"""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

from monai.bundle import ConfigComponent
from monai.utils import instantiate

from oncoseg.imaging import Row
from oncoseg.imaging.errors import InputError, find_input_error

_NAMES_BY_MODULE = {
    "oncoseg.transforms": (
        "LoadScand SelectSlicesd OutlineBodyd ScaleHUd ResampleScand FindSitesd GridCuboidsd "
        "RandCuboidd RandShiftHUd LogitsToMaskd FindMarksd RandMarkedCubed LogitsToLesionsd"
    ),
    "oncoseg.transforms.microscopy": (
        "LoadMicrographd NormaliseImaged ResizeImaged MarkCoresd RandPatchd WholeImaged "
        "RandStaind LogitsToObjectsd"
    ),
    "oncoseg.networks": (
        "lean_unet PublishedUNet EncoderDecoder HRNetSeg PlainCNN PlainUNet WUNet NestedUNet "
        "LeanUNet2D MarkedUNet SliceBySlice Windowed TverskyCrossEntropyLoss Muon"
    ),
    "oncoseg.pipeline.inference.tiling": "TiledInferer",
    "oncoseg.pipeline.inference.scales": "ScaleSearchInferer",
    "oncoseg.pipeline.inference.marks": "MarkInferer",
    "oncoseg.pipeline.training.schedules": "WarmupCosine Constant ReduceOnPlateau",
    "oncoseg.bundles.ct3d.task": "CtTask",
    "oncoseg.bundles.lesion.task": "LesionTask",
    "oncoseg.bundles.nuclei.task": "NucleiTask",
    "oncoseg.bundles.colorectal.task": "ColorectalTask",
    "oncoseg.bundles.spheroid.task": "SpheroidTask",
    "monai.transforms": "Compose RandGaussianNoised RandScaleIntensityd",
    "monai.networks.nets": "BasicUNet SegResNet UNet",
    "torch.optim": "NAdam Adam AdamW SGD Adagrad",
}
# Other libraries' parts that only compute. None reads, writes, downloads or calls anything.
_STOCK_KINDS = ("intensity", "spatial", "croppad", "post")
_STOCK_MODULES = [f"monai.transforms.{kind}.dictionary" for kind in _STOCK_KINDS]
_STOCK_MODULES += ["torch.optim.lr_scheduler", "torch.optim"]
_STOCK_NAMES = {
    "monai.transforms": (
        "OneOf SomeOf RandomOrder Identityd EnsureTyped CastToTyped EnsureChannelFirstd ToTensord "
        "RepeatChanneld CopyItemsd ConcatItemsd DeleteItemsd"
    ),
    "monai.inferers": "SlidingWindowInferer SlidingWindowInfererAdapt SimpleInferer SliceInferer",
    "monai.networks.nets": (
        "AttentionUnet BasicUNet BasicUNetPlusPlus DynUNet HighResNet MedNeXt SegResNet "
        "SegResNetDS SwinUNETR UNet UNETR VNet"
    ),
    "monai.losses": (
        "DiceLoss DiceCELoss DiceFocalLoss FocalLoss GeneralizedDiceLoss GeneralizedDiceFocalLoss "
        "HausdorffDTLoss TverskyLoss"
    ),
    "monai.optimizers": "Novograd WarmupCosineSchedule",
    "torch.nn": "BCEWithLogitsLoss CrossEntropyLoss",
}
COMPONENTS = {
    name: f"{module}.{name}" for module, names in _NAMES_BY_MODULE.items() for name in names.split()
}
_STABLE_NAMES = {path: name for name, path in COMPONENTS.items()}


def as_data(config: Any) -> Any:
    """Turn each `_target_` of a config into a component name, and drop what is `_disabled_`."""
    if isinstance(config, list):
        return [as_data(item) for item in config if not _is_disabled(item)]
    if not isinstance(config, dict):
        return config
    if _is_disabled(config):
        return None
    data = {key: as_data(value) for key, value in config.items() if not key.startswith("_")}
    target = config.get("_target_")
    return {"component": _STABLE_NAMES.get(target, target), **data} if target else data


def foreign_components(data: Any) -> set[str]:
    """The names that only a trusted run may hold."""
    return {part["component"] for part in parts_of(data) if not known_path(part["component"])}


def known_path(name: str) -> str | None:
    """Where a component of the tables lies. Nothing that `name` says is imported."""
    package, _, short = name.rpartition(".")
    paths = [f"{module}.{short}" for module, own in _STOCK_NAMES.items() if short in own.split()]
    paths += [COMPONENTS[short]] if short in COMPONENTS else []
    for module in () if paths or short.startswith(("_", "Save")) else _STOCK_MODULES:
        found = getattr(import_module(module), short, None)
        if isinstance(found, type) and found.__module__.startswith(module):
            paths.append(f"{module}.{short}")
    library = package.partition(".")[0]
    return next((path for path in paths if library in ("", path.partition(".")[0])), None)


def is_own(part: Row) -> bool:
    """Whether it is oncoseg's own, or only holds others."""
    path = COMPONENTS.get(part["component"], "monai")
    return part["component"] == "Compose" or not path.startswith(("monai", "torch"))


def parts_of(data: Any) -> Iterator[Row]:
    """Every component in `data`, from the outermost."""
    if isinstance(data, dict) and data.get("component") is not None:
        yield data
    for item in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        yield from parts_of(item)


def main_part(data: Row) -> Row:
    """The one that options and tuning change: the first transform of a `Compose`."""
    return main_part(data["transforms"][0]) if data.get("transforms") else data


def with_arguments(data: Row, arguments: Mapping[str, Any]) -> Row:
    if "component" in arguments or "transforms" in arguments or not data.get("transforms"):
        return {**data, **arguments}
    first, *rest = data["transforms"]
    return data | {"transforms": [with_arguments(first, arguments), *rest]}


def build(data: Any, **extra: Any) -> Any:
    """Build every component in `data`. `extra` arguments go to the outermost one."""
    if isinstance(data, list):
        return [build(item) for item in data]
    if not isinstance(data, dict):
        return data
    # MONAI reads keys like `_mode_` and `_target_` as commands, which stored data must not give.
    arguments = {key: build(value) for key, value in data.items() if not key.startswith("_")}
    name = arguments.pop("component", None)
    if name is None:
        return arguments
    # Looking a name up in MONAI scans all its modules, so that is left for foreign ones.
    path = known_path(name) or ConfigComponent({"_target_": name}).resolve_module_name()
    try:
        return instantiate(path, "default", **arguments, **extra)
    except (RuntimeError, ImportError) as error:
        raise find_input_error(error) or InputError(
            f"{name} cannot be built: {error.__cause__ or error}. Check its name and arguments."
        ) from None


def _is_disabled(config: Any) -> bool:
    return isinstance(config, dict) and ConfigComponent(config).is_disabled()
