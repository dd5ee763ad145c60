"""Removes from a state directory's files all data derived from inside the privacy zones."""

from dataclasses import dataclass, field
from pathlib import Path

from activesearch import files
from activesearch.camera import calibration
from activesearch.camera.landmarks import Landmarks, compute_support_radius
from activesearch.camera.protocol import CameraUnsupported
from activesearch.errors import InputError
from activesearch.planning import site_memory_store
from activesearch.zones import zone_file
from activesearch.zones.privacy import PrivacyZones

_FALLBACK_HFOV_DEG = 120
"""The field of view assumed if no file records one. A wider lens gives a larger support radius."""


@dataclass
class _FileChanges:
    replacements: dict[Path, bytes] = field(default_factory=dict)
    deletions: list[Path] = field(default_factory=list)


def purge_private_data(state_directory: Path, privacy: PrivacyZones) -> list[Path]:
    """Purge the zone file, the site memory and every calibration. Return the files changed or deleted.

    The caller holds the state directory's lock. Raises `InputError`, and changes nothing, if
    `privacy.confirmation_reason` is set.
    """
    if privacy.confirmation_reason:
        raise InputError(
            f"nothing was purged, since the privacy zones are unconfirmed: {privacy.confirmation_reason}"
        )
    if not privacy.zones:
        return []
    # Calibrations are written last, since converting a direction reads their landmarks.
    changes = _FileChanges(deletions=_find_unfilterable_files(state_directory))
    max_support_deg = _filter_calibrations(state_directory, privacy, changes)
    is_memory_changed = site_memory_store.purge_memory_file(state_directory, privacy)
    _filter_zone_file(state_directory, privacy, max_support_deg, changes)

    for path, data in changes.replacements.items():
        files.write_atomic(path, data)
    for path in changes.deletions:
        path.unlink(missing_ok=True)
    memory_paths = [state_directory / site_memory_store.FILE_NAME] if is_memory_changed else []
    return [*memory_paths, *changes.replacements, *changes.deletions]


def _find_unfilterable_files(state_directory: Path) -> list[Path]:
    """Return the copies of corrupt files, and the temporary files of interrupted writes."""
    file_names = site_memory_store.FILE_NAME, zone_file.FILE_NAME, calibration.FILE_NAME
    patterns = [*(f"*{name}?*" for name in file_names), "calibrations/*.json?*"]
    return [path for pattern in patterns for path in state_directory.glob(pattern)]


def _filter_calibrations(state_directory: Path, privacy: PrivacyZones, changes: _FileChanges) -> float:
    """Add the calibrations' changes to `changes`. Return their largest support radius in degrees, or 0."""
    archived_paths = sorted(state_directory.glob("calibrations/*.json"))
    max_support_deg = 0.0
    for path in [*state_directory.glob(calibration.FILE_NAME), *archived_paths]:
        try:
            stored = calibration.read_calibration(path)
        except CameraUnsupported as error:
            if path.name == calibration.FILE_NAME:
                raise InputError(f"nothing was purged: {error}") from None
            changes.deletions.append(path)
            continue
        support_deg = compute_support_radius(stored.optics.build_lens().hfov)
        max_support_deg = max(max_support_deg, support_deg)
        public_landmarks = privacy.filter_landmarks(stored.id, stored.reference_landmarks, support_deg)
        if len(public_landmarks.rays) < len(stored.reference_landmarks.rays):
            filtered = stored.with_landmarks(public_landmarks)
            changes.replacements[path] = filtered.model_dump_json(indent=2).encode()
    return max_support_deg


def _filter_zone_file(
    state_directory: Path, privacy: PrivacyZones, default_support_deg: float, changes: _FileChanges
) -> None:
    """Add the zone file to `changes` if any of its landmarks is private."""
    stored = zone_file.read_zone_file(state_directory)
    if stored is None or not stored.landmarks:
        return
    support_deg = stored.support or default_support_deg or compute_support_radius(_FALLBACK_HFOV_DEG)

    def filter_encoded_landmarks(encoded: str) -> str:
        landmarks = Landmarks.from_base64(encoded)
        return privacy.filter_landmarks(stored.calibration, landmarks, support_deg).to_base64()

    public_landmarks = {
        view_key: [filter_encoded_landmarks(encoded) for encoded in landmark_sets]
        for view_key, landmark_sets in stored.landmarks.items()
    }
    if public_landmarks != stored.landmarks:
        filtered = stored.model_copy(update={"landmarks": public_landmarks})
        changes.replacements[state_directory / zone_file.FILE_NAME] = filtered.model_dump_json().encode()
