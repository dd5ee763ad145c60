"""The output privacy gate. Every event passes it before it is stored, and again whenever it is sent."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from activesearch import images
from activesearch.errors import InputError
from activesearch.geometry import AngularBox, Array, compute_separation, wrap_angle
from activesearch.service.footprints import compute_directions, estimate_footprint
from activesearch.wire.events import Event, Footprint
from activesearch.zones.privacy import PrivacyZones
from activesearch.zones.zone import is_inside_any

BLACK_JPEG = images.encode(np.zeros((16, 16, 3), np.uint8))
_CONVERSION_ERROR_DEG = 0.25
"""The error of a direction that was converted from another calibration, in degrees."""
_ZOOM_ERROR_FRACTION = 0.03
"""The error of a direction, as a fraction of its angle from the optical axis."""
_MASK_CELL_COUNT = 80
"""The number of mask cells along a crop's longer side."""


@dataclass(frozen=True)
class PrivacyGate:
    """An immutable snapshot of the privacy zones. Any thread may use it."""

    privacy: PrivacyZones
    mount_epoch: int = 0
    """The number of confirmed mount moves. Directions of an earlier epoch are unknown."""

    @cached_property
    def digest(self) -> str:
        """Equal for gates that withhold the same data."""
        privacy = self.privacy
        edges = [(zone.pan, zone.tilt) for zone in privacy.zones]
        fields = (
            edges,
            privacy.margin_deg,
            privacy.calibration_id,
            bool(privacy.confirmation_reason),
            self.mount_epoch,
        )
        return hashlib.sha256(repr(privacy.is_active and fields).encode()).hexdigest()[:16]

    def filter_events(self, events: Sequence[Event], *, for_storage: bool = False) -> list[Event]:
        """Return every event, without the pixels and text that the zones cover or may cover.

        No event is dropped, so sequence numbers have no gaps. Footprints are kept only `for_storage`.
        """
        if self.privacy.is_active and events:
            events = self._apply_zones(events)
        return [event if for_storage else event.model_copy(update={"footprint": None}) for event in events]

    def locate_event(self, event: Event) -> AngularBox | None:
        """Return the event's angular box in the zones' calibration, or None if that is unknown."""
        mount_epoch = event.footprint.mount_epoch if event.footprint else 0
        if self.privacy.confirmation_reason or mount_epoch != self.mount_epoch:
            return None
        direction = event.direction
        centre = self.privacy.convert_direction(event.calibration, direction.pan, direction.tilt)
        padding = 2 * _CONVERSION_ERROR_DEG * (event.calibration != self.privacy.calibration_id)
        return centre and AngularBox(*centre, direction.width + padding, direction.height + padding)

    def _apply_zones(self, events: Sequence[Event]) -> list[Event]:
        angular_boxes = [self.locate_event(event) for event in events]
        is_covered, is_touched = self._test_overlap([box or AngularBox(0, 0, 0, 0) for box in angular_boxes])
        filtered_events = []
        for index, event in enumerate(events):
            if angular_boxes[index] is None or is_covered[index]:
                filtered_events.append(_redact_event(event))
            elif is_touched[index]:
                filtered_events.append(self._mask_crop(event.model_copy(update={"text": None})))
            else:
                filtered_events.append(self._mask_crop(event))
        return filtered_events

    def _test_overlap(self, angular_boxes: Sequence[AngularBox]) -> tuple[Array, Array]:
        """Return, per box, whether a zone contains its centre, and whether a zone overlaps it."""
        pans, tilts, widths, heights = np.array(angular_boxes).T
        half_widths = widths / 2 / np.maximum(np.cos(np.radians(tilts)), 1e-6)
        is_touched = np.zeros(len(angular_boxes), bool)
        for zone in self.privacy.zones:
            nearest_pans = pans + np.clip(wrap_angle(sum(zone.pan) / 2 - pans), -half_widths, half_widths)
            nearest_tilts = np.clip(sum(zone.tilt) / 2, tilts - heights / 2, tilts + heights / 2)
            is_touched |= zone.contains_direction(nearest_pans, nearest_tilts, self.privacy.margin_deg)
        return is_inside_any(self.privacy.zones, pans, tilts, self.privacy.margin_deg), is_touched

    def _mask_crop(self, event: Event) -> Event:
        """Return `event` with the pixels of its crop that show a zone, or its margin, set to black."""
        is_already_masked = event.footprint and event.footprint.masked_for == self.digest
        if event.redacted or not event.crop or is_already_masked:
            return event
        footprint = event.footprint or estimate_footprint(event)
        if footprint is None or (points := self._convert_footprint(footprint)) is None:
            return event.model_copy(update={"crop": BLACK_JPEG})
        axis, corners = points[0], points[1:]
        margin_deg = (
            self.privacy.margin_deg
            + footprint.error
            + _ZOOM_ERROR_FRACTION * compute_separation(*axis, *corners.T).max()
        )
        margin_deg += _CONVERSION_ERROR_DEG * (footprint.calibration != self.privacy.calibration_id)
        pan, tilt = corners[0]
        diagonal_deg = compute_separation(pan, tilt, *corners.T).max()
        nearby_zones = [
            zone
            for zone in self.privacy.zones
            if zone.contains_direction(pan, tilt, margin_deg + 1.1 * diagonal_deg)
        ]
        if not nearby_zones:
            return event
        try:
            crop = images.decode(event.crop)
        except InputError:
            return event.model_copy(update={"crop": BLACK_JPEG})
        height, width = crop.shape[:2]
        cell_px = math.ceil(max(width, height) / _MASK_CELL_COUNT)
        x, y = ((np.arange(0, length, cell_px) + cell_px / 2) / length for length in (width, height))
        # A cell is tested at its centre, so the margin grows by its radius, and by a pixel of blur.
        margin_deg += (cell_px + 1) * diagonal_deg / math.hypot(width, height)
        is_cell_private = is_inside_any(nearby_zones, *compute_directions(axis, corners, x, y), margin_deg)
        if not is_cell_private.any():
            return event
        crop[is_cell_private.repeat(cell_px, 0).repeat(cell_px, 1)[:height, :width]] = 0
        footprint = footprint.model_copy(update={"masked_for": self.digest})
        return event.model_copy(update={"crop": images.encode(crop), "footprint": footprint})

    def _convert_footprint(self, footprint: Footprint) -> Array | None:
        """Return pan and tilt of the axis and the four corners, in the zones' calibration."""
        points = (footprint.axis, *footprint.corners)
        converted = [self.privacy.convert_direction(footprint.calibration, *point) for point in points]
        return None if None in converted else np.array(converted)


def _redact_event(event: Event) -> Event:
    return event.model_copy(
        update={"redacted": True, "text": None, "crop": BLACK_JPEG if event.crop else b""}
    )
