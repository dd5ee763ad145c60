"""Converts stored zones to another calibration, and merges them with the config's zones."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from activesearch.camera.calibration import Calibration, CalibrationHistory
from activesearch.camera.landmarks import Landmarks
from activesearch.geometry import Array, to_angles, to_rays, wrap_angle
from activesearch.zones.privacy import DirectionTransform
from activesearch.zones.zone import Zone, filter_by_kind
from activesearch.zones.zone_file import ZoneEntry, ZoneFile

_EDGE_TOLERANCE_DEG = 0.25
"""A config zone whose edges a conversion changed by more than this counts as moved."""
_PAN_SAMPLE_COUNT = 25
_TILT_SAMPLE_COUNT = 5
_FULL_CIRCLE_DEG = 359.9

type _Edges = tuple[float, ...]


def convert_zone_file(
    state_directory: Path,
    stored: ZoneFile | None,
    target_calibration: Calibration | None,
    config_zones: Sequence[Zone] | None,
) -> tuple[ZoneFile, DirectionTransform]:
    """Return `stored` converted to `target_calibration`, and a transform to that calibration.

    The transform accepts only the earlier calibrations whose alignment landmarks verify.
    """
    if stored is None:
        stored = ZoneFile(calibration=target_calibration.id if target_calibration else "")
    calibration_id = target_calibration.id if target_calibration else stored.calibration
    history = CalibrationHistory(state_directory, target_calibration)

    def is_verified(source_id: str) -> bool:
        return source_id not in stored.moved_calibrations and history.is_verified(source_id)

    def transform_if_verified(source_id: str, pan: float, tilt: float) -> tuple[float, float] | None:
        return history.convert_direction(source_id, pan, tilt) if is_verified(source_id) else None

    rotation = None
    is_located = stored.calibration == calibration_id or is_verified(stored.calibration)
    if target_calibration and not is_located:
        rotation = _estimate_zone_rotation(stored, target_calibration)
        is_located = rotation is not None

    def transform_zone_point(source_id: str, pan: float, tilt: float) -> tuple[float, float] | None:
        if rotation is None:
            return history.convert_direction(source_id, pan, tilt)
        new_pan, new_tilt = to_angles(rotation @ to_rays(pan, tilt))
        return float(new_pan), float(new_tilt)

    converted = update_zone_file(stored, config_zones, calibration_id, transform_zone_point, is_located)
    return converted, transform_if_verified


def _estimate_zone_rotation(stored: ZoneFile, target_calibration: Calibration) -> Array | None:
    """Return the rotation from the zone file's own landmarks to the calibration's, or None if none match.

    Those landmarks were captured from the mount position that the zones are valid for.
    """
    for landmark_sets in stored.landmarks.values():
        for encoded in landmark_sets:
            landmarks = Landmarks.from_base64(encoded)
            rotation = landmarks.estimate_rotation_to(target_calibration.reference_landmarks)
            if rotation is not None:
                return rotation
    return None


def update_zone_file(
    stored: ZoneFile,
    config_zones: Sequence[Zone] | None,
    calibration_id: str,
    transform: DirectionTransform,
    is_verified: bool,
) -> ZoneFile:
    """Return `stored` converted to `calibration_id`, with `config_zones` (unless None) as its config zones.

    A config zone is identified by its edges, so a change of name or kind does not move it. `is_verified`
    means that landmarks, not only motor positions, support `transform` for the stored calibration.
    """
    entries, landmarks = stored.zones, stored.landmarks
    unlocated_entries: list[ZoneEntry] = []
    if stored.calibration != calibration_id:
        entries, unlocated_entries = _convert_entries(stored, transform, is_verified)
        landmarks = {}

    confirmation_reason, has_outdated_config = stored.doubt, stored.has_outdated_config
    if config_zones is not None:
        previous_zones = {_get_edges(entry.written): entry.zone for entry in entries if entry.written}
        config_edges = {_get_edges(zone) for zone in config_zones}
        unlocated_entries = [
            entry
            for entry in unlocated_entries
            if entry.written is None or _get_edges(entry.written) in config_edges
        ]
        has_outdated_config |= any(
            zone.kind == "privacy" and edges not in config_edges and _has_moved(zone, edges)
            for edges, zone in previous_zones.items()
        )
        has_new_privacy_zone = any(
            _get_edges(zone) not in previous_zones for zone in filter_by_kind(config_zones, "privacy")
        )
        if has_outdated_config and has_new_privacy_zone:
            confirmation_reason = "a privacy zone in the config was edited after a calibration had moved it"
        operator_entries = [entry for entry in entries if entry.written is None]
        entries = [_build_config_entry(zone, previous_zones) for zone in config_zones] + operator_entries

    if unlocated_entries:
        confirmation_reason = "the zones could not be converted to the new calibration"
    return ZoneFile(
        calibration=calibration_id,
        doubt=confirmation_reason if entries else "",
        zones=entries,
        landmarks=landmarks if entries else {},
        margin=stored.margin,
        support=stored.support,
        moved_calibrations=stored.moved_calibrations,
        has_outdated_config=has_outdated_config,
    )


def _convert_entries(
    stored: ZoneFile, transform: DirectionTransform, is_verified: bool
) -> tuple[list[ZoneEntry], list[ZoneEntry]]:
    """Return all entries of `stored`, converted where possible, and those that could not be located."""
    entries, unlocated_entries = [], []
    for entry in stored.zones:
        zone = _convert_zone(entry.zone, stored.calibration, transform)
        converted = ZoneEntry(zone=zone or entry.zone, written=entry.written)
        entries.append(converted)
        if zone is None or (zone.kind == "privacy" and not is_verified):
            unlocated_entries.append(converted)
    return entries, unlocated_entries


def _build_config_entry(config_zone: Zone, previous_zones: dict[_Edges, Zone]) -> ZoneEntry:
    """Return the entry of `config_zone`, at its converted position if it was stored before."""
    located = previous_zones.get(_get_edges(config_zone), config_zone)
    zone = config_zone.model_copy(update={"pan": located.pan, "tilt": located.tilt})
    return ZoneEntry(zone=zone, written=config_zone)


def _get_edges(zone: Zone) -> _Edges:
    return *zone.pan, *zone.tilt


def _has_moved(zone: Zone, original_edges: _Edges) -> bool:
    offsets_deg = wrap_angle(np.subtract(original_edges, _get_edges(zone)))
    return bool(abs(offsets_deg).max() > _EDGE_TOLERANCE_DEG)


def _convert_zone(zone: Zone, source_id: str, transform: DirectionTransform) -> Zone | None:
    """Return the smallest zone in the new calibration that contains `zone`, or None if `transform` fails."""
    samples = [
        (pan, tilt)
        for pan in np.linspace(*zone.pan, _PAN_SAMPLE_COUNT)
        for tilt in np.linspace(*zone.tilt, _TILT_SAMPLE_COUNT)
    ]
    converted = [transform(source_id, wrap_angle(pan), tilt) for pan, tilt in samples]
    if None in converted:
        return None
    old_pans = np.array(samples)[:, 0]
    new_pans, new_tilts = np.array(converted).T
    # Unwrap the new pans around the centre sample's offset, so that they are continuous across the seam.
    centre_offset = (new_pans - old_pans)[len(old_pans) // 2]
    unwrapped_pans = old_pans + centre_offset + wrap_angle(new_pans - old_pans - centre_offset)
    left, width = float(wrap_angle(unwrapped_pans.min())), float(np.ptp(unwrapped_pans))
    pan_range = (-180, 180) if width > _FULL_CIRCLE_DEG else (left, left + width)
    tilt_range = float(new_tilts.min()), float(new_tilts.max())
    return Zone(name=zone.name, kind=zone.kind, pan=pan_range, tilt=tilt_range)
