"""Finds a camera's state directory, whatever its name, config path or address has been changed to.

Each state directory records the config that last used it. Any one of the three may change between two runs.
"""

import sqlite3
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from pydantic import BaseModel

from activesearch import files
from activesearch.errors import InputError

IDENTITY_FILE = "identity.json"


class Identity(BaseModel, frozen=True):
    config_path: Path
    name: str
    driver: str
    address: str = ""
    """The camera's network address, if its driver has one."""
    source: str = ""
    """Distinguishes cameras with the same `address`: the media profile, or a simulated camera's image."""

    def has_same_camera(self, other: Identity) -> bool:
        return (self.driver, self.address, self.source) == (other.driver, other.address, other.source)

    def has_same_name(self, other: Identity) -> bool:
        return self.name.casefold() == other.name.casefold()


def save_identity(directory: Path, identity: Identity) -> None:
    if _read_identity(directory) != identity:
        with suppress(OSError):  # The daemon also starts on a full disk; the next start retries.
            files.write_atomic(directory / IDENTITY_FILE, identity.model_dump_json(indent=2).encode())


def find_state_directory(root: Path, identity: Identity, default_names: list[str]) -> Path:
    """Return the directory in `root` that has this camera's state, or an unused one. Writes nothing.

    `default_names` are the names that a directory without a record may have, the preferred one first.
    Raises `InputError` if a directory may or may not belong to this camera.
    """
    records = _read_identities(root)
    new_directory = root / default_names[0]
    if new_directory.exists():
        checksum = zlib.crc32(f"{identity.config_path}\0{identity.name}".encode(errors="replace"))
        new_directory = root / f"{default_names[0]}-{checksum:08x}"

    def build_error(directory: Path, reason: str) -> InputError:
        return InputError(
            f"{identity.config_path}: {directory} {reason}; above the first section, set "
            f'state_dir = "{directory}" if it is this camera\'s, or else state_dir = "{new_directory}"'
        )

    unrecorded = [directory for directory, record in records.items() if record is None]
    recorded = {directory: record for directory, record in records.items() if record}
    same_file = {
        path: record for path, record in recorded.items() if record.config_path == identity.config_path
    }
    moved_file = {path: record for path, record in recorded.items() if not record.config_path.is_file()}
    # In descending order of evidence.
    for matches in (
        _select_directories(same_file, identity.has_same_camera, lambda record: record.name == identity.name),
        _select_directories(same_file, identity.has_same_camera),
        _select_directories(same_file, identity.has_same_name),
        _select_directories(moved_file, identity.has_same_camera, identity.has_same_name),
        [directory for directory in unrecorded if directory.name == default_names[0]],
        _select_directories(moved_file, identity.has_same_camera),
        [directory for directory in unrecorded if directory.name.casefold() == default_names[0].casefold()],
        [directory for directory in unrecorded if directory.name in default_names],
    ):
        if len(matches) > 1:
            raise build_error(matches[0], f"and {matches[1]} both match this camera")
        if matches:
            return matches[0]
    for directory, record in recorded.items():
        if directory in same_file:
            raise build_error(directory, f"was used by this file for {record.name!r}, with another [camera]")
        if directory in moved_file and record.has_same_name(identity):
            raise build_error(directory, f"was used by {record.config_path}, with another [camera]")
        if identity.address and record.has_same_camera(identity):
            raise build_error(directory, f"is used by {record.config_path}, with the same camera.address")
    for directory in unrecorded:
        if _has_restrictions(directory):
            raise build_error(directory, "has privacy zones or a pause, and no record of its camera")
    return new_directory


def check_assigned_directory(directory: Path, identity: Identity) -> None:
    """Refuse to start empty after a rename: systemd names `directory` after the config file."""
    with suppress(OSError):
        if any(directory.iterdir()):
            return
    for sibling, record in _read_identities(directory.parent).items():
        if record and record.has_same_camera(identity) and not record.config_path.is_file():
            raise InputError(
                f"{identity.config_path}: {sibling} has this camera's state from {record.config_path}; "
                f"move its files to {directory}, or delete it"
            )


def _select_directories(records: dict[Path, Identity], *predicates: Callable[[Identity], bool]) -> list[Path]:
    return [path for path, record in records.items() if all(predicate(record) for predicate in predicates)]


def _read_identities(root: Path) -> dict[Path, Identity | None]:
    return {directory: _read_identity(directory) for directory in sorted(root.glob("*/"))}


def _read_identity(directory: Path) -> Identity | None:
    try:
        return Identity.model_validate_json((directory / IDENTITY_FILE).read_bytes())
    except OSError, ValueError:
        return None


def _has_restrictions(directory: Path) -> bool:
    """Whether a camera that lost this state would record or move where it must not."""
    with suppress(OSError):
        if b'"privacy"' in (directory / "zones.json").read_bytes():
            return True
    uri = f"{(directory / 'events.sqlite').absolute().as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as connection:
        return bool(connection.execute("SELECT 1 FROM notes WHERE key = 'paused' AND value = 1").fetchall())
    return False
