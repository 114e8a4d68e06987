"""The one exception that stands for a user's mistake."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(ValueError):
    """A file or option is wrong. The message names it, the cause and the remedy."""


@contextmanager
def reading_file(path: Path) -> Iterator[None]:
    """Blame the file for whatever goes wrong: its libraries raise a dozen unrelated types."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = (str(error).strip().splitlines() or ["it ends early"])[-1]
        raise InputError(
            f"{path} cannot be read, and may be truncated or damaged ({cause.strip()}). "
            "Copy or export it again."
        ) from error


def find_input_error(error: BaseException | None) -> InputError | None:
    """Return the `InputError` behind `error`. MONAI wraps what components raise."""
    while error is not None and not isinstance(error, InputError):
        error = error.__cause__
    return error
