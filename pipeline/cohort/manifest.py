"""A manifest, as spreadsheets save it on any system."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path, PureWindowsPath

from oncoseg.imaging import InputError, Row
from oncoseg.imaging.formats.micrographs.ome import UNIT_UM
from oncoseg.imaging.formats.planes import Planes
from oncoseg.imaging.label_mapping import name_key
from oncoseg.imaging.units import UNIT_SECONDS
from oncoseg.pipeline.cohort.cases import SPLITS, Case
from oncoseg.pipeline.cohort.files import one_image
from oncoseg.pipeline.cohort.identity import CaseId, Rule
from oncoseg.pipeline.cohort.names import NamedFile
from oncoseg.pipeline.cohort.versions import Versions
from oncoseg.pipeline.runtime.progress import listing
from oncoseg.pipeline.runtime.tables import WORKBOOK_SUFFIXES, read_table

MANIFEST = "manifest.csv"
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
_OTHER_TABLES = (".xls", ".xlsb", ".ods", ".numbers")
_MAX_ARMS = 4
_NUMBER = r"[\W_]*(id|no|number|name)?\.?"
_PATIENT = re.compile(rf"(patient|pat|subject|participant|donor|animal|mouse){_NUMBER}")
_SPECIMEN = re.compile(rf"(specimen|slide|sample|case){_NUMBER}")
_TIME = re.compile(r"(time[\W_]?point|time|date|(day|hour|week|minute)s?)(?:[\W_]+(\w+)\W*)?")
_PIXEL_SIZE = re.compile(
    r"(?:pixel[\W_]?size|mpp|(?:um|\u00b5m|\u03bcm|microns?)[\W_]*(?:per)?[\W_]*(?:px|pixel))"
    r"(?:[\W_]+(?:in\W+)?([^\W\d_xyz]+)(?:/\w+)?\W*)?"
)
_READ = re.compile(r"image|label|split|class|well|patient|column \d+", re.IGNORECASE)
_RESULT = re.compile(
    r"case|status|reason|notes|flags|message|name|curve|scale|agreement|position|elapsed|solidity"
    r"|objects?|lesions?|images|wells|scans|slices|dice|iou|precision|recall|accuracy|hd95"
    r"|circularity|(objects|lesions)_\w+|(mean|sd|centre|true|predicted|relative|first|last)_\w+"
    r"|(area|volume|perimeter|width|height|grain|tissue|pixel|thickness|\w+_(axis|diameters?))_(px|[um]m[23]?|ml)"
    r"|surface_dice|count_error|false_positives|touches_edge|trained_on|patient_from|time_point",
    re.IGNORECASE,
)


def find_manifest(folder: Path) -> Path | None:
    """Beside a table in a format that is not read, one that is read is taken for its copy."""
    found = sorted(filter(_is_manifest, folder.iterdir()))
    usable = [path for path in found if path.suffix.lower() in TABLE_SUFFIXES]
    if found and not usable:
        raise InputError(f"{found[0]} is not in a format that is read. Save it as {MANIFEST}.")
    tables = [read_table(path, ("image",)) for path in usable] if usable[1:] else []
    if any(table != tables[0] for table in tables):
        names = listing([path.name for path in usable])
        raise InputError(f"{folder} has manifests that differ: {names}. Keep one.")
    return usable[0] if usable else None


def refuse_deeper(root: Path, paths: Sequence[Path]) -> None:
    if deeper := next(filter(_is_manifest, paths), None):
        raise InputError(
            f"{deeper} would be ignored. Give its own folder, or list every image in one "
            f"{root / MANIFEST}."
        )


def from_manifest(
    manifest: Path, suffixes: Sequence[str], columns: Sequence[str]
) -> tuple[list[NamedFile], list[Case]]:
    """`columns` are those that it must have, and whose files must exist."""
    images, cases, finder = [], [], _Finder(manifest)
    spelt = read_table(manifest, columns, keep_case=True)
    rows = read_table(manifest, columns)
    is_2d = ".png" in suffixes
    for row, cells, patient in zip(rows, spelt, _patients(rows, manifest), strict=True):
        if not row["image"]:
            raise InputError(f"{manifest} has no image in the row {[*row.values()]}. Correct it.")
        paths = {name: finder.find(row[name]) for name in columns if row[name]}
        images.append(image := one_image(paths["image"], manifest.parent, suffixes))
        split = checked_split(row.get("split") or image.split, manifest)
        well = row.get("well") and "/".join(filter(None, (row.get("plate"), row["well"])))
        given = {"class": row.get("class"), "well": well, "time": _time(row)}
        if "patient" in row or ("well" not in row and given["time"]):
            given["patient"] = patient
        attributes = {name: text for name, text in (given | _own_cells(cells)).items() if text}
        size = _pixel_size_um(row, manifest) if is_2d else None
        part = Planes(image.path, pixel_size_um=size) if size else None
        who = CaseId(patient, Rule.MANIFEST, attributes.get("time", ""))
        masks = Versions((paths["label"],), {}) if "label" in paths else None
        cases.append(Case("", image.path, masks, who, split, attributes=attributes, part=part))
    return images, cases


def _is_manifest(path: Path) -> bool:
    name = path.name.lower()
    return name.startswith("manifest") and name.endswith((*TABLE_SUFFIXES, *_OTHER_TABLES))


def _patients(rows: Sequence[Row], manifest: Path) -> list[str]:
    """From the coarsest column that says who each row shows."""
    header = [name for name in (rows[0] if rows else ()) if any(row[name] for row in rows)]
    counts = {name: len({row[name] for row in rows}) for name in header}
    patients = sorted(filter(_PATIENT.fullmatch, header), key=counts.__getitem__)
    # A column that numbers the images says nothing of who they show.
    repeated = (name for name in header if _SPECIMEN.fullmatch(name) and counts[name] < len(rows))
    columns = patients + ["group"] * ("group" in header) + sorted(repeated, key=counts.__getitem__)
    if patients and counts.get("group", 0) > _MAX_ARMS:  # Fewer may be the arms of a trial.
        is_coarser = len({(row[patients[0]], row["group"]) for row in rows}) == counts[patients[0]]
        columns = ["group"] if is_coarser else columns
    column = next(iter(columns), "well")  # A well's images show one spheroid.
    if column not in header:
        return [""] * len(rows)
    if blank := next((row for row in rows if row.get("label") and not row[column]), None):
        raise InputError(
            f"{manifest} has no {column} for {blank['image']}. Fill in every row: in a CSV file, "
            "merged cells leave all but their first row blank."
        )
    spellings: dict[str, str] = {}
    return [spellings.setdefault(name_key(row[column]), row[column]) for row in rows]


def _own_cells(cells: Row) -> dict[str, str]:
    """The user's own columns, which go into the tables of results. None takes a result's name."""
    time = _time_header(name.lower() for name in cells)
    used = time and time.string
    own = {n: text for n, text in cells.items() if not (_READ.fullmatch(n) or n.lower() == used)}
    return {f"{n} (manifest)" if _RESULT.fullmatch(n) else n: text for n, text in own.items()}


def _pixel_size_um(row: Row, manifest: Path) -> float | None:
    """In the unit that the cell or its column names, else in micrometres."""
    for name, text in row.items():
        if text and (header := _PIXEL_SIZE.fullmatch(name)):
            cell = re.fullmatch(r"(\d*[.,]?\d+(?:e-?\d+)?)\s*(\w*)(?:/\w+)?", text.lower())
            unit = cell and UNIT_UM.get(cell[2] or header[1] or "um")
            if not (cell and unit and (size := float(cell[1].replace(",", ".")) * unit)):
                raise InputError(
                    f"{manifest} has the {name} {text!r}. Give micrometres, as in 0.65."
                )
            return size
    return None


def _time_header(names: Iterable[str]) -> re.Match[str] | None:
    headers = filter(None, map(_TIME.fullmatch, names))
    return min(headers, key=lambda own: own[1] != "time", default=None)


def _time(row: Row) -> str:
    """With the unit that its column names, as in `time (h)`."""
    if not (found := _time_header(row)):
        return ""
    unit, text = found[2] or found[3], row[found.string]
    return f"{text} {unit}" if unit in UNIT_SECONDS and re.fullmatch(r"-?[\d.,]+", text) else text


def checked_split(text: str, file: Path) -> str:
    spelling = {"valid": "val", "validation": "val", "training": "train", "testing": "test"}
    split = spelling.get(text.lower(), text.lower())
    if split not in ("", *SPLITS):
        raise InputError(f"{file} has the split {text!r}. Use train, val or test.")
    return split


class _Finder:
    """Windows and macOS ignore letter case, so a manifest from there may too."""

    def __init__(self, manifest: Path) -> None:
        self.manifest = manifest
        self._entries = cache(lambda folder: [*folder.iterdir()] if folder.is_dir() else [])

    def find(self, text: str) -> Path:
        written = PureWindowsPath(text.strip('"'))
        path = self.manifest.parent / written.as_posix()
        if path.exists():
            return path
        # Of another machine's full path, the longest end that lies below the manifest.
        starts = range(1, len(written.parts)) if written.drive else [0]
        for start in starts:
            if len(found := self._below(written.parts[start:])) == 1:
                return found[0]
        raise InputError(f"{self.manifest} lists {path}, which is not a file. Correct it.")

    def _below(self, parts: Sequence[str]) -> list[Path]:
        found = [self.manifest.parent]
        for part in parts:
            inside = (entry for folder in found for entry in self._entries(folder))
            found = [entry for entry in inside if name_key(entry.name) == name_key(part)]
        return found
