"""Decides whether a frame should have shown a track, and whether it shows it after all."""

import math

import numpy as np

from activesearch import images
from activesearch.boxes import get_slices
from activesearch.camera.protocol import Frame
from activesearch.geometry import Array, Lens, Rig
from activesearch.tracking.appearance import matches_template
from activesearch.tracking.detections import get_pose_sigma
from activesearch.tracking.track import BestCrop
from activesearch.tracking.track_state import compute_sizes_px, get_box

_TEMPLATE_PADDING_FRACTION = 0.1
_TEMPLATE_SEARCH_SIGMAS = 4.0


def find_visible_samples(
    lens: Lens, frame: Frame, mask: Array | None, states: Array, positions: Array, max_px: float
) -> Array:
    """Return at which of its sampled `positions` each track would have been detected in `frame`."""
    zoom, frame_size = frame.pose.zoom, np.array([lens.width, lens.height])
    sizes_px = compute_sizes_px(states, lens, zoom)
    is_resolved = ((sizes_px >= states["min_px"]) | (zoom >= 0.99 * lens.max_zoom)) & (sizes_px <= max_px)
    x, y = lens.to_pixels(frame.pose, positions[..., 0], positions[..., 1])
    # An object must be wholly in a zoomed frame. At the border of a wide one there may be no better view.
    extents_px = np.radians(states["extent"]) * lens.get_focal_length(zoom)
    half_areas = frame_size / 2 - np.minimum(extents_px / 2, frame_size / 4) * (zoom > 1)
    is_visible = (abs(np.stack([x, y], axis=-1) - frame_size / 2) < half_areas[:, None, None]).all(axis=-1)
    is_visible &= is_resolved[:, None, None]
    if mask is not None:
        is_visible[is_visible] = ~mask[y[is_visible].astype(int), x[is_visible].astype(int)]
    return np.asarray(is_visible)


def matches_best_crop(rig: Rig, frame: Frame, state: Array, best_crop: BestCrop) -> bool:
    """Return whether `frame` still shows `best_crop` at the position of a stationary track."""
    lens = rig.lens
    crop = images.decode(best_crop.jpeg)
    inner_box, scale = best_crop.locate_box(lens, crop)
    padding_px = _TEMPLATE_PADDING_FRACTION * min(inner_box[2:]) + 1
    template = crop[get_slices(inner_box, padding_px, crop.shape[1], crop.shape[0])]
    box = lens.to_pixel_box(frame.pose, get_box(state))
    sigma_deg = math.sqrt(state["position_variance"].max() + get_pose_sigma(rig, frame) ** 2)
    tolerance_px = math.radians(_TEMPLATE_SEARCH_SIGMAS * sigma_deg) * lens.get_focal_length(frame.pose.zoom)
    scale *= max(box[2:]) / max(*best_crop.box[2:], 1)
    return matches_template(frame.image, box, tolerance_px, template, scale)
