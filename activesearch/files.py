"""Atomic writes, owner-only files, and files that contain a secret."""

import glob
import os
import stat
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from activesearch.errors import InputError

_STALE_TEMPORARY_S = 600


def write_atomic(path: Path, data: bytes) -> None:
    """Replace `path` atomically by a file of mode 600. Of concurrent writers, the last to finish wins."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A process that is killed during a write leaves its temporary file.
    for stale_path in path.parent.glob(f"{glob.escape(path.name)}*.new"):
        with suppress(FileNotFoundError):
            if abs(time.time() - stale_path.stat().st_mtime) > _STALE_TEMPORARY_S:
                stale_path.unlink()
    with tempfile.NamedTemporaryFile(
        dir=path.parent, prefix=f"{path.name}.", suffix=".new", delete_on_close=False
    ) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
        Path(file.name).replace(path)


def create_private_file(path: Path) -> None:
    """Create an empty file of mode 600, unless `path` exists."""
    with suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)


def restrict_to_owner(path: Path) -> None:
    """Remove the group's and others' permissions, if `path` exists and its file system has modes."""
    with suppress(FileNotFoundError, PermissionError):
        path.chmod(stat.S_IMODE(path.stat().st_mode) & 0o700)


def write_private(path: Path, text: str) -> None:
    """Create `path` with mode 600 and write `text`. Raise `FileExistsError` if it exists."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w", encoding="utf-8") as file:
        file.write(text)


def read_secret(path: Path, description: str) -> str:
    """Return the only non-blank line of the file at `path`, such as a password or a token.

    `description` names the secret in error messages, which never quote the file's contents.
    """
    try:
        secret = "\n".join(filter(str.strip, path.read_text("utf-8-sig").split("\n")))
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8 text")
        raise InputError(f"{path}: cannot read {description}: {reason}") from None
    if "\n" in secret or "\0" in secret:
        raise InputError(f"{path} should hold {description} on one line, in UTF-8, and nothing else")
    return secret


def check_writable(*paths: Path | None) -> None:
    """Raise `InputError` unless each output path is in an existing directory and is not a directory."""
    for path in filter(None, paths):
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"{path}: expected the name of a file in a directory that exists")
