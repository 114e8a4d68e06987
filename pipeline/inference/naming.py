"""Names in an output folder that earlier batches have filled. No input takes another's."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from oncoseg.imaging import InputError
from oncoseg.imaging.measurements.survey import Survey
from oncoseg.pipeline.cohort.cases import Case
from oncoseg.pipeline.cohort.records import load_record
from oncoseg.pipeline.inference.outputs import Outputs, source_of

_MAX_FOLDERS = 2


def with_own_names(
    cases: Sequence[Case], sources: Mapping[str, str], outputs: Outputs
) -> list[Case]:
    """`sources` says where each earlier case was read. A file keeps the name that it first had."""
    by_source = {source: name for name, source in sources.items()}
    earlier = {name.casefold(): name for name in sources}
    names = [
        case.name if sources.get(case.name) == source_of(case) else by_source.get(source_of(case))
        for case in cases
    ]
    taken = {name.casefold() for name in names if name}
    natural = {case.name.casefold() for case in cases}

    def is_free(name: str, case: Case) -> bool:
        key = name.casefold()
        if key in taken or (name != case.name and key in natural):
            return False
        record = load_record(outputs.folder, earlier.get(key, name))
        if not (record and record.files):
            return key not in earlier or name == case.name == earlier[key]
        with suppress(InputError):  # The same image may have moved.
            return record.case == name and record.key[0] == _image_key(case, outputs)
        return False

    named = []
    for case, name in zip(cases, names, strict=True):
        if name is None:
            name = next(each for each in _longer_names(case) if is_free(each, case))
            taken.add(name.casefold())
        named.append(replace(case, name=name))
    return named


def _image_key(case: Case, outputs: Outputs) -> str:
    with outputs.open_slide(case) as slide:
        if slide:
            return Survey.of(slide).checksum
        return outputs.image_key(outputs.segmenter.load(case.source))


def _longer_names(case: Case) -> Iterator[str]:
    yield case.name
    own = case.name.split("/")
    folders = [part for part in case.image.resolve().parent.parts[1:] if part not in own]
    for count in range(1, min(len(folders), _MAX_FOLDERS) + 1):
        yield "/".join((*folders[-count:], case.name))
    yield from (f"{case.name}~{number}" for number in itertools.count(2))
