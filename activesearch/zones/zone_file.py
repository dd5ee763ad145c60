"""The format of `zones.json`. The field names of its models are the stored keys."""

import json
from pathlib import Path

from pydantic import BaseModel, NonNegativeFloat

from activesearch import files
from activesearch.camera.landmarks import Landmarks
from activesearch.errors import InputError
from activesearch.zones.zone import Zone

FILE_NAME = "zones.json"
FORMAT_VERSION = 1
MOUNT_MOVED = "the mount has moved"
"""The prefix of the confirmation reason that a mount shift causes. It is stored, so it must not change."""


class ZoneEntry(BaseModel):
    zone: Zone
    """The zone in the file's calibration."""
    written: Zone | None = None
    """The zone as the config has it, in the calibration of that time. None for an operator zone."""


class ZoneFile(BaseModel):
    format: int = FORMAT_VERSION
    calibration: str = ""
    """The id of the calibration that `zones` and `landmarks` are in."""
    doubt: str = ""
    """Why the operator must confirm the zones. Empty if no confirmation is needed."""
    zones: list[ZoneEntry] = []
    landmarks: dict[str, list[str]] = {}
    """The mount monitor's reference landmarks in base64, by view key."""
    margin: NonNegativeFloat | None = None
    """The privacy margin in degrees. None in a file that an earlier release wrote."""
    support: NonNegativeFloat | None = None
    """The largest radius, in degrees, of the area that a descriptor in `landmarks` describes."""
    moved_calibrations: list[str] = []
    """The calibrations during which the mount moved. Their landmarks do not locate all their directions."""
    has_outdated_config: bool = False
    """Whether a privacy zone was removed from the config while its edges were of an earlier calibration."""


def read_zone_file(state_directory: Path) -> ZoneFile | None:
    """Return the file's contents, or None if there is no file. Raise `InputError` if it is unusable."""
    path = state_directory / FILE_NAME
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {fields['format']} (newest supported: {FORMAT_VERSION}); "
                "upgrade activesearch"
            )
        stored = ZoneFile.model_validate(fields)
        for landmark_sets in stored.landmarks.values():
            for encoded in landmark_sets:
                Landmarks.from_base64(encoded)  # Raises ValueError if it is corrupt.
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    except ValueError, KeyError, TypeError, RecursionError:
        raise InputError(f"{path} is corrupt; restore it, or delete it and draw the zones again") from None
    return stored


def write_zone_file(state_directory: Path, stored: ZoneFile) -> None:
    files.write_atomic(state_directory / FILE_NAME, stored.model_dump_json().encode())
