"""From a data set's folder to its cases."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from oncoseg.imaging import InputError
from oncoseg.pipeline.cohort.cases import Case, updated
from oncoseg.pipeline.cohort.files import list_files
from oncoseg.pipeline.cohort.frames import frames_of, with_frame, with_slides_in_parts
from oncoseg.pipeline.cohort.identity import identify
from oncoseg.pipeline.cohort.manifest import MANIFEST, find_manifest, from_manifest, refuse_deeper
from oncoseg.pipeline.cohort.names import NamedFile, case_names
from oncoseg.pipeline.cohort.pairing import pair
from oncoseg.pipeline.cohort.versions import Versions, ending_of, with_siblings
from oncoseg.pipeline.config.settings import CohortSettings
from oncoseg.pipeline.config.task import Task
from oncoseg.pipeline.runtime.progress import listing

UNREVIEWED = "its mask is oncoseg's unedited output (--reviewed takes it as a label)"


def find_cases(root: Path, task: Task, group_pattern: str | None = None) -> list[Case]:
    """Every image below `root`. One with no mask is marked as left out."""
    if not root.is_dir():
        raise InputError(f"--dataset_dir {root} is not a folder. Check the path.")
    unread: dict[NamedFile, str] = {}
    if manifest := find_manifest(root):
        listed = zip(
            *from_manifest(manifest, task.formats.suffixes, ("image", "label")), strict=True
        )
        framed = [(own, case) for file, case in listed for own in frames_of(file, task)]
        images, cases = [own for own, _ in framed], [case for _, case in framed]
        cases = [replace(c, masks=_listed_versions(c.label, task)) if c.label else c for c in cases]
    else:
        found = list_files(root, task.formats.suffixes)
        refuse_deeper(root, found.paths)
        files = [own for f in found.files for own in ([f] if f.is_label else frames_of(f, task))]
        pairs, unread = pair(files), found.unread
        images = list(pairs)
        cases = [Case("", f.path, _versions(f, pairs[f], task), split=f.split) for f in images]
    if not any(case.label for case in cases):
        ending = next(iter(task.formats.output_suffixes.values()))[0]
        others = "".join(f" {file.path.name}: {cause}." for file, cause in [*unread.items()][:1])
        raise InputError(
            f"--dataset_dir {root} holds no image with a mask ({len(cases)} without).{others} Name "
            f"pairs like P01_image{ending} and P01_label{ending}, or list them in a {MANIFEST}."
        )
    names, given = case_names(images), [case.who for case in cases]
    telling, classes = zip(*(_specimen_and_class(image, task) for image in images), strict=True)
    identities = identify(images, names, given, telling, group_pattern)
    known = zip(cases, images, names, identities, classes, strict=True)
    cases = [
        with_frame(
            replace(
                case,
                name=name,
                who=who,
                part=file.series or case.part,
                attributes=own | case.attributes,
            ),
            file,
        )
        for case, file, name, who, own in known
    ]
    cases = [case if case.label else replace(case, left_out="no mask") for case in cases]
    return cases + [Case(f.names()[-1], f.path, left_out=cause) for f, cause in unread.items()]


def cases_of(
    root: Path, task: Task, settings: CohortSettings, planes: Mapping[str, Any]
) -> list[Case]:
    """`planes` are a run's, which the user's own choice replaces."""
    cases, choice = find_cases(root, task, settings.group_pattern), settings.planes.choice(planes)
    cases = without_unreviewed([case.with_planes(choice) for case in cases], settings)
    return with_slides_in_parts(cases, task)


def without_unreviewed(cases: Sequence[Case], settings: CohortSettings) -> list[Case]:
    """Reading a mask can show more of its maker, so this is done again after that."""
    unreviewed = [case for case in cases if case.maker.model and not settings.reviewed]
    cases = updated(cases, (replace(case, masks=None, left_out=UNREVIEWED) for case in unreviewed))
    if not any(case.label for case in cases):
        names = [case.name for case in cases if case.left_out == UNREVIEWED]
        raise InputError(
            f"Every mask is oncoseg's own unedited output, which is no truth: {listing(names)}. "
            "Correct them, or if you have checked them and they are right, add --reviewed."
        )
    return cases


def _specimen_and_class(file: NamedFile, task: Task) -> tuple[str, dict[str, str]]:
    """The part of a path that may name its patient. A numbered folder is a specimen's own."""
    if not task.specimen_pattern or any(re.search(r"\d", name) for name in file.own_folders[-1:]):
        return file.short_name, {}
    specimen = re.match(task.specimen_pattern, file.stem)
    is_sorted = file.own_folders and file.folders[-1] != file.own_folders[-1]
    attributes = {"class": file.own_folders[-1]} if is_sorted else {}
    return specimen[1].upper() if specimen else file.short_name, attributes


def _listed_versions(label: Path, task: Task) -> Versions:
    """The listed mask stands, unless it is a result that another format has superseded."""
    alone = Versions.of([label], task.formats)
    is_result = alone.settled or alone.record
    return Versions.of(with_siblings(label), task.formats) if is_result else alone


def _versions(image: NamedFile, masks: Sequence[NamedFile], task: Task) -> Versions | None:
    if not masks:
        return None
    # As in DSB2018: beside the image's folder lies one with a mask for each object.
    folder, *others = {mask.path.parent for mask in masks}
    is_own_folder = not others and folder != image.path.parent and image.own_folders
    if task.formats.counts_objects and is_own_folder and len({m.bare_stem for m in masks}) > 1:
        return Versions((folder,), {})
    versions = Versions.of([mask.path for mask in masks], task.formats)
    corrected = [path for path, maker in versions.settled.items() if not maker.model]
    rivals = [*versions.edits, *corrected]
    if len(rivals) > 1 and not all(map(ending_of, rivals)):
        # A copy of a mask in another format, such as QuPath's, is compared once it is read.
        if not all(mask.is_outlines for mask in masks if mask.path in rivals[:-1]):
            raise InputError(
                f"{image.series or image.path} has several masks: "
                f"{listing([path.name for path in rivals])}. "
                f"Keep one, or name the right one in a {MANIFEST}."
            )
        return Versions(tuple(rivals), {})
    return versions
