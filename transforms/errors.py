"""The one exception that stands for a user's mistake."""


class InputError(ValueError):
    """A file or option is wrong. The message names it, the cause and the remedy."""


def find_input_error(error: BaseException | None) -> InputError | None:
    """Return the `InputError` behind `error`. MONAI wraps what components raise."""
    while error is not None and not isinstance(error, InputError):
        error = error.__cause__
    return error
