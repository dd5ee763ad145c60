"""The base classes of errors that the user can fix, and helpers that format their messages."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pydantic import ValidationError


class ActiveSearchError(Exception):
    """A failure whose message is one line that names the cause and, where known, the fix."""


class InputError(ActiveSearchError):
    """A file, option or setting is invalid."""


class ValidationIssue(NamedTuple):
    """One failure of a pydantic validation.

    The input is not attached, but `reason` is the validator's own message and may quote the value. A
    validator of a secret must therefore keep the value out of its message.
    """

    location: str
    """The dotted path of the field, or empty if the whole model is invalid."""
    reason: str

    def __str__(self) -> str:
        return ": ".join(filter(None, self))


def get_first_issue(error: ValidationError) -> ValidationIssue:
    """Return the first failure in `error`."""
    details = error.errors(include_input=False)[0]
    return ValidationIssue(".".join(map(str, details["loc"])), details["msg"].removeprefix("Value error, "))


def escape_unprintable(text: str) -> str:
    """Escape control characters, so that untrusted `text` cannot inject log lines or terminal commands."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
