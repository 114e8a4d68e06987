"""Which file is each case's prediction."""

from collections import defaultdict
from pathlib import Path

from oncoseg.pipeline.cohort.cases import Case, listing
from oncoseg.pipeline.cohort.names import NamedFile, list_files
from oncoseg.transforms.errors import InputError


def find_predictions(
    folder: Path, suffixes: tuple[str, ...], cases: list[Case], dataset_dir: Path
) -> dict[str, Path]:
    """Pair by case name. A case's own image and mask never count as its prediction."""
    own = {path.resolve() for case in cases for path in (case.image, case.label) if path}
    is_dataset = folder.resolve() == dataset_dir.resolve()
    by_name: dict[str, list[Path]] = defaultdict(list)
    for file in list_files(folder, suffixes):
        if file.path.resolve() not in own or (is_dataset and file.is_label):
            for name in {*file.names(), "/".join((*file.folders, file.stem.removesuffix("_seg")))}:
                by_name[name].append(file.path)

    found, missing = {}, []
    splits = {case.split for case in cases}
    for case in cases:
        paths = by_name.get(case.name, [])
        if not paths and len(splits) == 1:  # Segmenting test/ alone drops it from clashing names.
            paths = by_name.get(NamedFile.of(case.image, dataset_dir, suffixes).names()[0], [])
        if len(paths) > 1:
            raise InputError(
                f"{case.name} has several predictions: {listing([str(path) for path in paths])}. "
                "Keep one."
            )
        if paths:
            found[case.name] = paths[0]
        else:
            missing.append(case.name)
    if missing:
        raise InputError(
            f"{folder} has no mask for {len(missing)} of {len(cases)} cases: "
            f"{listing(missing, 50)}. Segment them, or choose the cases with --split."
        )
    return found
