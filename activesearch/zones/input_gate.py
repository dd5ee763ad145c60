"""The input privacy gate. Every frame passes it before any other component reads its pixels."""

from dataclasses import dataclass

from activesearch.boxes import get_slices
from activesearch.camera.protocol import Frame
from activesearch.geometry import Array, Pose, Rig
from activesearch.recognize.protocol import Hit
from activesearch.zones.privacy import PrivacyZones, apply_mask, compute_privacy_margin, compute_privacy_mask
from activesearch.zones.store import ZoneStore

_MIN_SHIFT_TOLERANCE_DEG = 0.25


@dataclass(frozen=True)
class MaskedFrame:
    frame: Frame
    mask: Array | None
    """The pixels that `privacy` set to black, or None if there are none."""
    privacy: PrivacyZones


class InputGate:
    """Masks frames with the current privacy zones of `zone_store`. It has no state of its own."""

    def __init__(self, zone_store: ZoneStore, rig: Rig, extra_margin_deg: float) -> None:
        self._zone_store = zone_store
        self._rig = rig
        self._extra_margin_deg = extra_margin_deg

    def admit_frame(self, masked: MaskedFrame, requested_pose: Pose, is_wide: bool) -> bool:
        """Check the mount, and return whether a masked frame may go to the recognizer and the outputs.

        No frame may while a mount shift is suspected or unconfirmed: its mask could be misaligned.
        """
        zone_store, frame = self._zone_store, masked.frame
        is_mount_check = zone_store.view_to_check is not None
        if zone_store.monitors_mount and (is_mount_check or is_wide):
            tolerance_deg = max(self._compute_margin(frame), _MIN_SHIFT_TOLERANCE_DEG)
            zone_store.check_mount(requested_pose, masked.frame, masked.mask, tolerance_deg)
        return not (is_mount_check or zone_store.view_to_check is not None or zone_store.confirmation_reason)

    def mask_frame(self, frame: Frame) -> MaskedFrame:
        """Apply the current privacy zones to `frame`. Thread-safe."""
        privacy = self._zone_store.privacy
        mask = compute_privacy_mask(privacy.zones, self._rig.lens, frame.pose, self._compute_margin(frame))
        return MaskedFrame(apply_mask(frame, mask), mask, privacy)

    def is_outdated(self, masked: MaskedFrame) -> bool:
        """Return whether the privacy zones have changed since `masked` was masked."""
        return masked.privacy is not self._zone_store.privacy

    def remask_result(
        self, masked: MaskedFrame, hits: list[Hit] | None
    ) -> tuple[MaskedFrame, list[Hit] | None]:
        """Apply the current privacy zones to an outdated frame, and drop the `hits` that touch them."""
        masked = self.mask_frame(masked.frame)
        if masked.mask is not None and hits:
            height, width = masked.mask.shape
            hits = [hit for hit in hits if not masked.mask[get_slices(hit.box, 0, width, height)].any()]
        return masked, hits

    def _compute_margin(self, frame: Frame) -> float:
        return compute_privacy_margin(self._rig, frame.pose_error_bound, self._extra_margin_deg)
