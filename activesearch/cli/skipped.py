"""Per-file error handling for commands that process many files."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from activesearch.errors import InputError, escape_unprintable


class SkippedFiles:
    """Reports each unusable file on standard error, and defers the failure until the others are done."""

    def __init__(self, program_name: str) -> None:
        self._program_name = program_name
        self._has_skipped = False

    @contextmanager
    def skip_on_error(self) -> Iterator[None]:
        """Print and suppress an `InputError`, whose message must name the file."""
        try:
            yield
        except InputError as error:
            self._has_skipped = True
            print(f"{self._program_name}: {escape_unprintable(str(error))}", file=sys.stderr)

    def exit_if_any(self) -> None:
        """Exit with status 1 if a file was skipped."""
        if self._has_skipped:
            raise typer.Exit(1)
