"""Reads the privacy zones of a state directory, for code that runs without a camera or a search loop."""

from collections.abc import Sequence
from pathlib import Path

from activesearch.camera import calibration
from activesearch.camera.calibration import Calibration
from activesearch.camera.landmarks import compute_support_radius
from activesearch.errors import ActiveSearchError, InputError
from activesearch.zones.conversion import convert_zone_file
from activesearch.zones.privacy import PrivacyZones, compute_privacy_margin
from activesearch.zones.zone import Zone, filter_by_kind
from activesearch.zones.zone_file import MOUNT_MOVED, ZoneFile, read_zone_file


def load_privacy_zones(
    state_directory: Path, config_zones: Sequence[Zone] | None = None, extra_margin: float | None = None
) -> PrivacyZones:
    """Read the privacy zones of a state directory, in its current calibration. Nothing is written.

    `config_zones` and `extra_margin` are the config's `zones` and `patrol.privacy_margin`. By default, those
    of the last run apply. An unusable file raises nothing: the result then has a `confirmation_reason`.
    """
    try:
        stored = read_zone_file(state_directory)
        stored_zones = [entry.zone for entry in stored.zones] if stored else []
        if not filter_by_kind([*(config_zones or ()), *stored_zones], "privacy"):
            return PrivacyZones()
        has_calibration = (state_directory / calibration.FILE_NAME).exists()
        current_calibration = calibration.load_calibration(state_directory) if has_calibration else None
        return _build_privacy_zones(state_directory, stored, current_calibration, config_zones, extra_margin)
    except ActiveSearchError as error:
        return PrivacyZones(confirmation_reason=str(error))


def remove_private_landmarks(
    state_directory: Path, new_calibration: Calibration, config_zones: Sequence[Zone], extra_margin: float
) -> Calibration:
    """Return the unsaved `new_calibration` without the landmarks that lie in privacy zones.

    If the zones cannot be located in it, all landmarks are removed. Raises `InputError` in that case if the
    camera needs landmarks to position itself.
    """
    stored = read_zone_file(state_directory)
    if stored and stored.doubt.startswith(MOUNT_MOVED):
        stored.doubt = ""  # The conversion by landmarks accounts for the mount shift.
    privacy = _build_privacy_zones(state_directory, stored, new_calibration, config_zones, extra_margin)
    if privacy.confirmation_reason and new_calibration.turning != "absolute":
        raise InputError(
            "the calibration was not saved, since its landmarks may show a privacy zone: "
            f"{privacy.confirmation_reason}; calibrate from the same view as the last calibration, "
            "or remove the zones and set them again"
        )
    support_deg = compute_support_radius(new_calibration.optics.build_lens().hfov)
    public_landmarks = privacy.filter_landmarks(
        new_calibration.id, new_calibration.reference_landmarks, support_deg
    )
    return new_calibration.with_landmarks(public_landmarks)


def _build_privacy_zones(
    state_directory: Path,
    stored: ZoneFile | None,
    target_calibration: Calibration | None,
    config_zones: Sequence[Zone] | None,
    extra_margin: float | None,
) -> PrivacyZones:
    """Return the privacy zones of `stored` and `config_zones`, in the directions of `target_calibration`."""
    converted, transform = convert_zone_file(state_directory, stored, target_calibration, config_zones)
    zones = tuple(filter_by_kind((entry.zone for entry in converted.zones), "privacy"))

    margins_deg = [] if converted.margin is None else [converted.margin]
    if extra_margin is not None and target_calibration:
        margins_deg.append(compute_privacy_margin(target_calibration.build_rig(), 0, extra_margin))
    elif extra_margin is not None:
        margins_deg.append(extra_margin)

    confirmation_reason = converted.doubt
    if not confirmation_reason and not margins_deg:
        confirmation_reason = "the privacy margin is not stored yet; start the daemon once"
    return PrivacyZones(
        zones=zones,
        margin_deg=max(margins_deg, default=0.0),
        calibration_id=converted.calibration,
        confirmation_reason=confirmation_reason if zones else "",
        transform=transform,
    )
