"""From an option's text to its value. Each parser raises a ValueError that says what is wrong."""

import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

Parser = Callable[[str], Any]


def path(text: str) -> Path:
    if not text:
        raise ValueError("it is empty")
    return Path(text).expanduser()


def switch(text: str) -> bool:
    return choice("true", "false", "1", "0", "on", "off")(text) in ("true", "1", "on")


def switch_or_path(text: str) -> bool | Path:
    try:
        return switch(text)
    except ValueError:
        return path(text)


def choice(*allowed: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in allowed:
            raise ValueError("it is not one of the choices")
        return text.lower()

    return parse


def number(kind: type, low: float = -math.inf, high: float = math.inf) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        value = kind(text)
        if not (low <= value <= high and math.isfinite(value)):
            raise ValueError(f"it is below {low:g}" if value < low else "it is out of range")
        return value

    return parse


def several(parse_one: Parser, count: int | None = None) -> Parser:
    def parse(text: str) -> list[Any]:
        values = [parse_one(part) for part in re.split(r"[,x\s]+", text.strip("[]() "))]
        if count and len(values) != count:
            raise ValueError(f"it needs {count} values")
        return values

    return parse


def names(text: str) -> list[str]:
    return [part.strip(" \"'") for part in text.strip("[] ").split(",")]


def literal(text: str) -> Any:
    """JSON if it is JSON, else the text."""
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text


def as_text(value: Any) -> str:
    """A Python value as the command line has it."""
    is_json = value is None or isinstance(value, bool | list | tuple | dict)
    return json.dumps(value, default=str, ensure_ascii=False) if is_json else str(value)


def json_object(text: str) -> dict[str, Any]:
    content = json.loads(text)
    if not isinstance(content, dict):
        raise ValueError("it is not a JSON object")
    return content


def names_or_object(text: str) -> list[str] | dict[str, Any]:
    return json_object(text) if text.lstrip().startswith("{") else names(text)


def named_paths(text: str) -> dict[str, Path]:
    if text.lstrip().startswith("{"):
        return {name: path(folder) for name, folder in json_object(text).items()}
    parts = (part.partition("=") for part in text.split(","))
    return {name if folder else path(name).name: path(folder or name) for name, _, folder in parts}


def plane(text: str) -> int | str:
    return "max" if text.lower() == "max" else number(int, 1)(text)


def pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise ValueError(error.msg) from None


def spacing(text: str) -> list[float]:
    return several(number(float, 0.01), 3)(text if "," in text else f"{text},{text},{text}")
