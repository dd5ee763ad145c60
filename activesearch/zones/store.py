"""The current zones, their confirmation state, and their persistence in `zones.json`."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol, runtime_checkable

from activesearch.camera import calibration
from activesearch.camera.landmarks import Landmarks, compute_support_radius
from activesearch.camera.protocol import Camera, Frame
from activesearch.errors import InputError
from activesearch.geometry import AngularBox, Array, Pose
from activesearch.zones import zone_file
from activesearch.zones.conversion import convert_zone_file, update_zone_file
from activesearch.zones.mount_monitor import MountShiftDetector
from activesearch.zones.privacy import PrivacyZones, compute_privacy_margin
from activesearch.zones.zone import DEFAULT_EXTRA_MARGIN_DEG, Zone, filter_by_kind
from activesearch.zones.zone_file import MOUNT_MOVED, ZoneEntry, ZoneFile

log = logging.getLogger(__name__)

MAX_OPERATOR_ZONES = 200


@runtime_checkable
class Calibrated(Protocol):
    """A camera whose directions depend on a calibration."""

    @property
    def calibration(self) -> str:
        """The id of the current calibration."""

    def transform_direction(self, source_id: str, pan: float, tilt: float, /) -> tuple[float, float] | None:
        """Convert a direction of calibration `source_id` to the current one. Return None if impossible."""


class ZoneStore:
    """Owns the zones: `config_zones` from the config, and `operator_zones` from the page.

    Thread-safe. `all_zones` and `privacy` are immutable and replaced on a change, so a reader needs no lock
    and can detect a change by identity. Without a `state_directory` nothing is stored.
    """

    def __init__(
        self,
        config_zones: Sequence[Zone],
        state_directory: Path | None,
        camera: Camera,
        extra_margin_deg: float = DEFAULT_EXTRA_MARGIN_DEG,
    ) -> None:
        self._state_directory = state_directory
        self.write_lock = threading.RLock()
        """Held from reading `privacy` until the file that was filtered by it is written."""
        self._privacy_lock = threading.Lock()
        self._calibrated_camera = camera if isinstance(camera, Calibrated) else None
        self.calibration_id = self._calibrated_camera.calibration if self._calibrated_camera else ""
        self.margin_deg = compute_privacy_margin(camera.rig, 0, extra_margin_deg)
        self._support_deg = compute_support_radius(camera.rig.lens.hfov)

        stored = zone_file.read_zone_file(state_directory) if state_directory else None
        stored = stored or ZoneFile(calibration=self.calibration_id)
        current_calibration = None
        if self._calibrated_camera and state_directory and (state_directory / calibration.FILE_NAME).exists():
            current_calibration = calibration.load_calibration(state_directory)
            self._file, self._transform = convert_zone_file(
                state_directory, stored, current_calibration, config_zones
            )
        else:
            self._transform = self._transform_direction
            self._file = update_zone_file(
                stored, config_zones, self.calibration_id, self._transform, is_verified=True
            )

        self.confirmation_reason = self._file.doubt
        """Why the operator must confirm the zones before the search continues. Empty if not needed."""
        self.config_zones = tuple(entry.zone for entry in self._file.zones if entry.written)
        self.operator_zones = tuple(entry.zone for entry in self._file.zones if not entry.written)
        self.all_zones = self.config_zones + self.operator_zones
        self._proposals: list[Sequence[Zone]] = []
        self.privacy = PrivacyZones()
        """The privacy zones of `all_zones`, and those of proposals that are being validated and saved."""
        self._update_privacy()

        references = {
            view_key: [Landmarks.from_base64(encoded) for encoded in landmark_sets]
            for view_key, landmark_sets in self._file.landmarks.items()
        }
        self._shift_detector = MountShiftDetector(camera.rig.lens, references)
        if current_calibration and self.calibration_id not in self._file.moved_calibrations:
            self._shift_detector.calibration_landmarks = current_calibration.reference_landmarks
        if self.all_zones or stored.zones:
            self._try_to_save()

    def get_saved_privacy(self) -> PrivacyZones:
        """Return the privacy zones of `all_zones`, without proposals, which may yet be rejected."""
        return PrivacyZones(_get_unique_privacy_zones(self.all_zones), self.margin_deg, self.calibration_id)

    def add_proposal(self, zones: Sequence[Zone]) -> None:
        """Mask the privacy zones among `zones` until `remove_proposal`. It never waits for the disk."""
        if len(zones) > MAX_OPERATOR_ZONES:
            raise InputError(f"{len(zones)} zones are over the limit of {MAX_OPERATOR_ZONES}")
        self._proposals.append(zones)
        self._update_privacy()

    def remove_proposal(self, zones: Sequence[Zone]) -> None:
        self._proposals.remove(zones)
        self._update_privacy()

    def set_operator_zones(self, zones: Sequence[Zone]) -> None:
        """Replace the operator zones. If they cannot be saved, raise `InputError` and change nothing."""
        self.add_proposal(zones)
        try:
            with self.write_lock:
                self._save(zones)
                self.operator_zones = tuple(zones)
                self.all_zones = self.config_zones + self.operator_zones
        except OSError as error:
            raise InputError(f"the zones could not be saved: {error.strerror}") from None
        finally:
            self.remove_proposal(zones)

    def confirm_zones(self) -> None:
        """Accept the zones as correct for the mount's current position, and clear `confirmation_reason`."""
        with self.write_lock:
            if self.confirmation_reason.startswith(MOUNT_MOVED):
                self._record_mount_shift()
            self.confirmation_reason = ""
            self._file.has_outdated_config = False
            self._shift_detector.reset()
            self._update_privacy()
            self._try_to_save()

    def set_views(self, views: Sequence[Pose]) -> None:
        """Set the wide views whose reference landmarks are stored."""
        with self.write_lock:
            old_references = self._shift_detector.references
            self._shift_detector.set_views(views)
            if self.all_zones and old_references is not self._shift_detector.references:
                self._try_to_save()

    @property
    def monitors_mount(self) -> bool:
        """Whether there are zones or a calibration that a mount shift would invalidate."""
        return bool(self.all_zones or self._calibrated_camera)

    @property
    def view_to_check(self) -> Pose | None:
        """The wide view to capture next to decide a suspected mount shift, or None if none is suspected."""
        return self._shift_detector.view_to_check if self.all_zones else None

    def check_mount(self, view: Pose, frame: Frame, mask: Array | None, tolerance_deg: float) -> None:
        """Compare a masked wide `frame` with the reference landmarks of `view`.

        A verified shift of more than `tolerance_deg` sets `confirmation_reason`. Without zones it is logged.
        """
        with self.write_lock:
            old_references = self._shift_detector.references
            shift_deg = self._shift_detector.check_frame(view, frame, mask, tolerance_deg)
            if shift_deg is not None and self.all_zones:
                self.confirmation_reason = f"{MOUNT_MOVED} by {shift_deg:.1f}°"
                self._update_privacy()
            elif shift_deg is not None:
                log.warning("%s by %.1f°; run `activesearch calibrate` again", MOUNT_MOVED, shift_deg)
                self._record_mount_shift()
                self._shift_detector.reset()
            has_new_references = old_references is not self._shift_detector.references
            if shift_deg is not None or (self.all_zones and has_new_references):
                self._try_to_save()

    def transform_box(self, source_id: str, angular_box: AngularBox) -> AngularBox | None:
        """Convert a box of calibration `source_id` to the current calibration. Return None if impossible."""
        if source_id == self.calibration_id:
            return angular_box
        centre = self._transform_direction(source_id, angular_box.pan, angular_box.tilt)
        return AngularBox(*centre, angular_box.width, angular_box.height) if centre else None

    def _transform_direction(self, source_id: str, pan: float, tilt: float) -> tuple[float, float] | None:
        camera = self._calibrated_camera
        return camera.transform_direction(source_id, pan, tilt) if camera else None

    def _record_mount_shift(self) -> None:
        self._file.moved_calibrations = sorted({*self._file.moved_calibrations, self.calibration_id})

    def _update_privacy(self) -> None:
        with self._privacy_lock:
            proposed_zones = [zone for proposal in self._proposals.copy() for zone in proposal]
            zones = _get_unique_privacy_zones([*self.all_zones, *proposed_zones])
            reason = self.confirmation_reason if zones else ""
            privacy = PrivacyZones(zones, self.margin_deg, self.calibration_id, reason, self._transform)
            if privacy != self.privacy:
                self.privacy = privacy

    def _save(self, operator_zones: Sequence[Zone]) -> None:
        if self._state_directory is None:
            return
        # The references were captured before any unconfirmed mount shift, so the zones are valid for them.
        privacy = replace(self.privacy, confirmation_reason="")
        self._shift_detector.filter_references(
            partial(privacy.filter_landmarks, self.calibration_id, support_deg=self._support_deg)
        )
        entries = [entry for entry in self._file.zones if entry.written]
        entries += [ZoneEntry(zone=zone) for zone in operator_zones]
        references = self._shift_detector.references if entries else {}
        fields = {
            "doubt": self.confirmation_reason,
            "zones": entries,
            "landmarks": {
                view_key: [landmarks.to_base64() for landmarks in landmark_sets]
                for view_key, landmark_sets in references.items()
            },
            "margin": self.margin_deg,
            "support": self._support_deg,
        }
        zone_file.write_zone_file(self._state_directory, self._file.model_copy(update=fields))

    def _try_to_save(self) -> None:
        try:
            with self.write_lock:
                self._save(self.operator_zones)
        except OSError as error:
            log.warning("%s could not be saved: %s", zone_file.FILE_NAME, error.strerror)


def _get_unique_privacy_zones(zones: Sequence[Zone]) -> tuple[Zone, ...]:
    return tuple(dict.fromkeys(filter_by_kind(zones, "privacy")))
