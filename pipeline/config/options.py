"""The command line, read from the raw arguments.

MONAI's own reading turns `2024_01` into 202401 and `a,b` into a tuple, and ignores a mistyped name.
"""

import difflib
import json
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from oncoseg.imaging import InputError
from oncoseg.imaging.formats.scan_formats import OUTPUT_SUFFIXES
from oncoseg.imaging.labels import parse_labels
from oncoseg.pipeline.config.parsers import (
    choice,
    json_object,
    literal,
    named_paths,
    names,
    names_or_object,
    number,
    path,
    pattern,
    plane,
    several,
    spacing,
    switch,
    switch_or_path,
)


class Option(NamedTuple):
    parse: Callable[[str], Any]
    form: str
    help: str


def _switch(meaning: str) -> Option:
    return Option(switch, "true|false", meaning)


def _choice(form: str, meaning: str) -> Option:
    return Option(choice(*form.split("|")), form, meaning)


def _count(meaning: str) -> Option:
    return Option(number(int, 1), "N", meaning)


# These steer the command. They never pass through MONAI's parser, which would evaluate a path or a
# label name that starts with $, @ or %.
COMMAND_OPTIONS = {
    "dataset_dir": Option(path, "FOLDER", "Images with their masks."),
    "run_dir": Option(path, "FOLDER", "The run folder: runs/TASK, or runs/TASK-demo if generated."),
    "preset": Option(str, "NAME", "A paper's recipe, from the bundle's presets folder."),
    "labels": Option(parse_labels, "tumour=1,node=LN+2", "Select, name or merge labels."),
    "max_minutes": Option(number(float, 0.01), "MINUTES", "In all. Default: 60, or 3 for a demo."),
    "max_epochs": _count("The run's total epochs. Alone, it lifts the time limit."),
    "seed": Option(number(int, 0, 2**32 - 1), "N", "Seeds weights and augmentation, not splits."),
    "init_from": Option(path, "RUN", "Start from the network and weights of a run or its zip."),
    "pretrained": Option(
        switch_or_path,
        "true|false|FOLDER",
        "Start the encoder from ImageNet weights. Default: true, or false if generated.",
    ),
    "splits": Option(path, "FILE", "Reuse a run's splits.csv."),
    "cache_dir": Option(path, "FOLDER", "Prepared data, which runs can share. Default: RUN/cache."),
    "group_pattern": Option(pattern, "REGEX", "Takes the patient from the case name."),
    "empty_masks": _choice("skip|healthy", "What an empty mask means."),
    "reviewed": _switch("You have checked oncoseg's unedited masks: use them."),
    "dry_run": _switch("Show the cohort, plan and estimates, and train nothing."),
    "find_lr": _switch("A dry run with a learning-rate range test."),
    "candidates": Option(names_or_object, "NAME,NAME|JSON", "Presets, or each name's options."),
    "grid": Option(json_object, "JSON", "Each option's values. Every mix is a candidate."),
    "outside": Option(named_paths, "NAME=FOLDER,...", "Masks from other programs, as candidates."),
    "folds": Option(number(int, 1), "K", "Cross-validate by patient."),
    "device": Option(str, "cpu|cuda|mps", "Default: the fastest one here."),
    "input": Option(path, "PATH", "An image, a folder tree of them, or a manifest."),
    "marks": Option(path, "PATH", "A table of lines and clicks, or 3D Slicer's markups."),
    "mark": _choice("line|click", "What is made from each true lesion, if there are no --marks."),
    "region": Option(path, "PATH", "Where to look: a mask or GeoJSON, or a folder of them."),
    "output_dir": Option(path, "FOLDER", "Where the results go."),
    "threshold": Option(number(float, 1e-6, 1 - 1e-6), "0..1", "Replaces the run's own threshold."),
    "save_probabilities": _switch("Also write each label's probabilities."),
    "pixel_size_um": Option(number(float, 1e-6), "MICROMETRES", "Replaces the files' own."),
    "channel": Option(str, "N|NAME|all", "Of an image with several, counted from 1."),
    "plane": Option(plane, "N|max", "A depth, counted from 1, or the maximum projection."),
    "stain": _choice(
        "auto|he|dab|none", "The stains to unmix. auto is all three, if it is stained."
    ),
    "group_by": Option(names, "NAME,NAME", "The manifest's columns that group growth curves."),
    "trust_code": _switch("Let the run name components from outside oncoseg."),
    "engine": _choice(
        "auto|openvino|torch|plain", "What runs the network. plain is the reference."
    ),
    "output": Option(path, "FILE.zip", "The bundle to write. Default: TASK.zip."),
    "predictions": Option(path, "FOLDER", "The masks to score, unless a model is to make them."),
    "split": _choice("all|train|val|test", "The cases to score."),
    "output_format": _choice("|".join(OUTPUT_SUFFIXES), "Of the masks."),
}
_SIZES = several(number(int, 1), 3)
OPTIONS = COMMAND_OPTIONS | {  # These are entries of the recipe.
    "batch_size": _count("Samples in a step."),
    "steps_per_epoch": _count("Steps between rows of history."),
    "patience": _count("Stop after N validations without a better loss."),
    "hu_range": Option(several(number(float), 2), "LOW,HIGH", "Values are clipped to this."),
    "max_slice_index": _count("Train on slices 1 to N only."),
    "patient_filter": Option(choice("off", "paper", "on"), "off|paper", "The paper's filter."),
    "cuboid_size": Option(_SIZES, "X,Y,Z", "Of training cuboids, in voxels."),
    "background_ratio": Option(number(float, 0), "RATIO", "Background cuboids per lesion cuboid."),
    "spacing": Option(spacing, "X,Y,Z", "The working voxel size, in mm."),
    "channels": Option(several(number(int, 1)), "N,N,...", "The network's filters at each level."),
    "coarse_pooling": Option(_SIZES, "X,Y,Z", "Voxels in a coarse voxel. 1,1,1 is a single stage."),
    "encoder": Option(str, "NAME", "An encoder of timm, such as resnet34.a1_in1k."),
    "scale": Option(
        number(float, 0.01, 8), "FACTOR", "Resize all images by this, and seek no scale."
    ),
    "patch_size": Option(several(number(int, 1), 2), "X,Y", "Of training patches, in pixels."),
    "denoise": _choice("off|median|gaussian", "A filter."),
    "contrast": _choice("off|clahe|equalise", "Enhance it."),
}
RUNNER_OPTIONS = ("config_file", "meta_file", "logging_file")


def split_arguments(arguments: Sequence[str]) -> dict[str, str | None]:
    """Map each `--name value` or `--name=value` to its text, and a bare `--name` to None."""
    found: dict[str, str | None] = {}
    name = None
    for argument in arguments:
        if argument.startswith("--") or argument == "-h":
            name, equals, text = argument.lstrip("-").partition("=")
            name = name.replace("-", "_").replace("#", "::")
            found[name] = text if equals else None
        elif name is not None and found[name] is None:
            found[name] = argument
        elif name is not None:
            raise InputError(
                f"--{name} {found[name]} is followed by {argument!r}. "
                "Put quotes around a value with spaces, and commas between numbers."
            )
    return found


def parse_option(name: str, text: str | None) -> Any:
    option = OPTIONS.get(name, Option(literal, "a value", ""))
    if text is None:
        if option.parse in (switch, switch_or_path):
            return True
        raise InputError(f"--{name} has no value. Give {option.form}.")
    try:
        return option.parse(text)
    except (ValueError, TypeError) as error:
        raise InputError(f"--{name} {text} is not valid: {error}. Give {option.form}.") from None


def suggest(word: str, known: Iterable[str], prefix: str = "") -> str:
    nearest = difflib.get_close_matches(word, list(known), n=1, cutoff=0)
    return f"Did you mean {prefix}{nearest[0]}?" if nearest else ""


def help_text(config: Mapping[str, Any]) -> str:
    lines = [config.get("_desc_", ""), ""]
    for name in filter(OPTIONS.__contains__, config):
        default = "" if config[name] is None else f" Default: {json.dumps(config[name])}."
        lines.append(f"  --{name} {OPTIONS[name].form}")
        lines.append(textwrap.indent(textwrap.fill(OPTIONS[name].help + default, 90), " " * 6))
    return "\n".join([*lines, "", "Any other entry of the config can be set with --id::key VALUE."])
