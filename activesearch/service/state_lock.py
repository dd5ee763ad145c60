"""Gives one process at a time exclusive use of a state directory."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from activesearch import files
from activesearch.errors import InputError
from activesearch.service.identity import Identity, save_identity


@contextmanager
def lock_state_directory(directory: Path, identity: Identity | None = None) -> Iterator[Path]:
    """Create `directory` if necessary, and lock it. The kernel releases the lock when the process ends.

    `identity` is saved in the directory, so that it is found again after a rename.
    """
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (directory / "lock").open("a") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"{directory} is in use by another activesearch; stop that one, or set another state_dir"
            ) from None
        if identity:
            save_identity(directory, identity)
        for archive_path in directory.glob("*.npz"):  # The site memory contains images.
            files.restrict_to_owner(archive_path)
        yield directory
