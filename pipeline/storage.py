"""Files that are written whole or not at all."""

import csv
import hashlib
import io
import json
import os
import re
import uuid
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from oncoseg.transforms.errors import InputError

Row = dict[str, Any]
StoredFile = Path | zipfile.Path
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling to write, which replaces `path` only if all went well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield partial
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def read_json(path: StoredFile) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). Mend or restore it.") from error


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]], columns: Iterable[str] = ()) -> None:
    """Write `columns` first, then any others that the rows have."""
    names = list(dict.fromkeys([*columns, *(name for row in rows for name in row)]))
    with atomic(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_text, names))
        writer.writerows([_as_text(row.get(name)) for name in names] for row in rows)


def read_csv(path: Path, required: Sequence[str]) -> list[dict[str, str]]:
    """Read the rows that are not blank, under lower-case column names."""
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            header, *lines = [line for line in csv.reader(file) if any(line)] or [[]]
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} cannot be read ({error}). Save it as CSV UTF-8.") from error
    names = [name.strip().lower() for name in header]
    if not set(required) <= set(names):
        raise InputError(
            f"{path} starts with {','.join(header)!r}. Its first row must name the columns "
            f"{' and '.join(required)}, separated by commas."
        )
    blank = dict.fromkeys(names, "")
    return [blank | dict(zip(names, map(_from_text, line), strict=False)) for line in lines]


def save_tensors(path: Path, content: Any) -> None:
    with atomic(path) as partial, partial.open("wb") as file:
        torch.save(content, file)


def load_tensors(path: StoredFile) -> Any:
    try:
        return torch.load(io.BytesIO(path.read_bytes()), map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged file can raise nearly anything.
        raise InputError(
            f"{path} is missing, damaged or holds more than weights. Restore it from a copy."
        ) from error


def digest(content: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:24]


def file_digest(path: StoredFile) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _from_text(cell: str) -> str:
    return (cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell).strip()
