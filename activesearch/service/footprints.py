"""An event's footprint is the set of directions that its crop shows. The privacy gate masks crops by it."""

from collections.abc import Iterable

import numpy as np

from activesearch import images
from activesearch.errors import InputError
from activesearch.geometry import AngularBox, Array, Lens, Pose, to_angles, to_rays
from activesearch.service.event_mapping import MAX_CROP_PX
from activesearch.tracking.events import TrackEvent
from activesearch.tracking.track import get_crop_slices
from activesearch.wire.events import Event, Footprint

# The image planes of all lenses at one pose differ only in scale and offset, so the choice is arbitrary.
_REFERENCE_LENS = Lens(1000, 1000, 60)
_UNBOUNDED_PX = 2**31
_EXACT_ERROR_SIZES, _INEXACT_ERROR_SIZES = 0.1, 1.0
"""The error of an estimated footprint, in object sizes."""


class FootprintTracker:
    """Keeps each object's footprint, since its crop may predate a change of lens, calibration or mount."""

    def __init__(self, lens: Lens, present_events: Iterable[Event]) -> None:
        self._lens = lens
        self._latest_footprints = {
            event.object: (_get_observation_key(event), event.footprint or estimate_footprint(event))
            for event in present_events
        }

    def attach_footprint(self, event: Event, track_event: TrackEvent, mount_epoch: int) -> Event:
        """Return `event`, which was built from `track_event`, with the footprint of its crop."""
        key = _get_observation_key(event)
        previous_key, footprint = self._latest_footprints.pop(event.object, (None, None))
        rows, columns = get_crop_slices(track_event.box, self._lens.width, self._lens.height)
        edges = columns.start, rows.start, columns.stop, rows.stop
        window_size = np.subtract(edges[2:], edges[:2])
        expected_size = window_size * min(1, MAX_CROP_PX / window_size.max())
        # The box of an object that was merged from two parts no longer matches its crop.
        is_crop_of_box = np.allclose(track_event.crop.shape[1::-1], expected_size, rtol=0, atol=1)
        if key != previous_key and is_crop_of_box:
            corners = _compute_corners(self._lens, track_event.pose, *edges)
            footprint = Footprint(
                calibration=event.calibration,
                mount_epoch=mount_epoch,
                axis=track_event.pose[:2],
                corners=corners,
            )
        if track_event.kind != "gone":
            self._latest_footprints[event.object] = key, footprint
        return event.model_copy(update={"footprint": footprint})


def estimate_footprint(event: Event) -> Footprint | None:
    """Derive the footprint of an event that has none from its direction and box. None if that fails."""
    direction, pose = event.direction, Pose(event.view.pan, event.view.tilt)
    angular_box = AngularBox(direction.pan, direction.tilt, direction.width, direction.height)
    x, y, width, height = event.box
    try:
        crop_height, crop_width = images.decode(event.crop).shape[:2]
        rows, columns = get_crop_slices(event.box, _UNBOUNDED_PX, _UNBOUNDED_PX)
        # The frame's size is unknown, but a crop that was not downscaled shows where the frame clipped it.
        is_downscaled = max(crop_width, crop_height) >= MAX_CROP_PX
        ratios = (columns.stop - columns.start) / crop_width, (rows.stop - rows.start) / crop_height
        scale = min(ratios) if is_downscaled else 1.0
        reference_x, reference_y, reference_width, reference_height = _REFERENCE_LENS.to_pixel_box(
            pose, angular_box
        )
        x_scale, y_scale = reference_width / width, reference_height / height
        left, top = reference_x + (columns.start - x) * x_scale, reference_y + (rows.start - y) * y_scale
        right, bottom = left + crop_width * scale * x_scale, top + crop_height * scale * y_scale
        # After `object.new`, the direction may drift by one object size before the crop is replaced.
        is_exact = event.topic == "object.new" and not is_downscaled
        return Footprint(
            calibration=event.calibration,
            axis=pose[:2],
            corners=_compute_corners(_REFERENCE_LENS, pose, left, top, right, bottom),
            error=angular_box.size * (_EXACT_ERROR_SIZES if is_exact else _INEXACT_ERROR_SIZES),
        )
    except InputError, ArithmeticError, ValueError:
        return None


def compute_directions(axis: Array, corners: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """Return pan and tilt, by row and column, at fractions `x` of a crop's width and `y` of its height."""
    rays = to_rays(*corners.T)
    top_left, top_right, bottom_left, bottom_right = rays / (rays @ to_rays(*axis))[:, None]
    x, y = x[None, :, None], y[:, None, None]
    top, bottom = top_left + x * (top_right - top_left), bottom_left + x * (bottom_right - bottom_left)
    return to_angles(top + y * (bottom - top))


def _compute_corners(
    lens: Lens, pose: Pose, left: float, top: float, right: float, bottom: float
) -> tuple[tuple[float, float], ...]:
    pans, tilts = lens.to_directions(pose, [left, right, left, right], [top, top, bottom, bottom])
    return tuple((round(float(pan), 4), round(float(tilt), 4)) for pan, tilt in zip(pans, tilts, strict=True))


def _get_observation_key(event: Event) -> object:
    return event.box, event.view
