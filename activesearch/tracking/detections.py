"""One frame's hits as measurements for the tracker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from activesearch.boxes import compute_iou, find_truncated_sides, to_angular_boxes, to_corners
from activesearch.camera.protocol import Frame
from activesearch.geometry import AngularBox, Array, Pose, Rig
from activesearch.recognize.protocol import Hit
from activesearch.tracking.appearance import compute_descriptors
from activesearch.tracking.association import Measurements
from activesearch.tracking.observations import Observation
from activesearch.tracking.track import Track

_CROSS_CLASS_NMS_IOU = 0.8
"""It is high because a rider and a bicycle overlap too."""
_BOX_NOISE_EXTENTS, _BOX_NOISE_SIZES = 0.04, 0.025
"""A centre's standard deviation along an axis, from the box's extent along it and from its longer side."""
_LOG_SIZE_SIGMA = 0.15
_MIN_BIRTH_DENSITY, _NEW_FRACTION = 0.002, 0.3
"""New objects per square of their size, in an empty scene; and the fraction of a frame's that are new."""
_MIN_BIRTH_FACTOR, _BIRTH_RECOVERY_S = 0.1, 8.0
"""New objects are this much rarer where a result has just been, and as common again after this time."""
_MIN_ZOOM_RATIO = 0.7
"""A much wider view may not have resolved what this one does."""
_OTHER_LABEL_LOG_RATIO, _SAME_TEXT_LOG_RATIO = -7.0, 4.0
"""A recognizer may change its mind about the label of a box that stays in place."""


@dataclass(frozen=True)
class Detections:
    """The hits of one frame. All fields but `frame` are in the order of `hits`."""

    frame: Frame
    hits: list[Hit]
    is_confident: Array
    measurements: Measurements
    descriptors: Array

    @classmethod
    def from_hits(
        cls,
        rig: Rig,
        frame: Frame,
        hits: Sequence[Hit],
        thresholds: Mapping[str, float],
        recent_views: Sequence[tuple[Pose, float]],
    ) -> Self:
        """`recent_views` holds the pose and capture time of the last few results."""
        hits = suppress_cross_class_duplicates(hits, thresholds)
        is_confident = np.array([hit.score >= thresholds[hit.label] for hit in hits], bool)
        boxes = np.array([hit.box for hit in hits], float).reshape(-1, 4)
        measurements = _measure_boxes(rig, frame, boxes, recent_views)
        return cls(frame, hits, is_confident, measurements, compute_descriptors(frame.image, boxes))

    def to_observations(self, is_new: Array) -> list[Observation]:
        columns = self.hits, self.measurements.boxes.tolist(), self.is_confident.tolist(), is_new.tolist()
        return [
            Observation(hit.label, hit.score, AngularBox(*box), max(hit.box[2:]), confident, new)
            for hit, box, confident, new in zip(*columns, strict=True)
        ]


def compare_identities(hits: Sequence[Hit], tracks: Sequence[Track]) -> Array:
    """Return log likelihood ratios from labels and decoded texts, shaped (hits, tracks)."""
    codes: dict[str | None, int] = {None: 0}

    def encode(values: list[str | None]) -> Array:
        return np.array([codes.setdefault(value, len(codes)) for value in values], int)

    is_same_label = encode([hit.label for hit in hits])[:, None] == encode([track.label for track in tracks])
    texts, track_texts = encode([hit.text for hit in hits])[:, None], encode([track.text for track in tracks])
    both_have_text = (texts > 0) & (track_texts > 0)
    return np.select(
        [is_same_label & ~both_have_text, is_same_label & (texts == track_texts), texts + track_texts == 0],
        [0, _SAME_TEXT_LOG_RATIO, _OTHER_LABEL_LOG_RATIO],
        -np.inf,
    )


def suppress_cross_class_duplicates(hits: Sequence[Hit], thresholds: Mapping[str, float]) -> list[Hit]:
    """Drop each hit that only gives a second label to a stronger one, as truck does to car."""
    labels, scores = np.array([hit.label for hit in hits]), np.array([hit.score for hit in hits])
    if len(set(labels)) < 2:
        return list(hits)
    is_same_box = compute_iou(to_corners(np.array([hit.box for hit in hits]))) >= _CROSS_CLASS_NMS_IOU
    is_confident = [hit.score >= thresholds[hit.label] for hit in hits]
    is_weaker = (labels[:, None] != labels) & (scores[:, None] < scores)
    is_duplicate = (is_same_box & is_confident & is_weaker).any(axis=1)
    return [hit for hit, drop in zip(hits, is_duplicate, strict=True) if not drop or hit.text is not None]


def get_pose_sigma(rig: Rig, frame: Frame) -> float:
    """Return the standard deviation of a direction in `frame`, per axis, in degrees."""
    return (
        frame.pose_error_bound / 2
        if frame.registration_error is None
        else max(frame.registration_error / 2, rig.aim_error)
    )


def _measure_boxes(
    rig: Rig, frame: Frame, boxes: Array, recent_views: Sequence[tuple[Pose, float]]
) -> Measurements:
    lens = rig.lens
    angular_boxes, corners = to_angular_boxes(lens, frame.pose, boxes), to_corners(boxes)
    extents = angular_boxes[:, 2:]
    box_sigmas = _BOX_NOISE_EXTENTS * extents + _BOX_NOISE_SIZES * extents.max(axis=1, keepdims=True)
    sizes_px = boxes[:, 2:].max(axis=1)
    birth_densities = _MIN_BIRTH_DENSITY + _NEW_FRACTION * len(boxes) * sizes_px**2 / (
        lens.width * lens.height
    )
    ages_s = np.full(len(boxes), _BIRTH_RECOVERY_S)
    for pose, time in recent_views:
        x, y = lens.to_pixels(pose, angular_boxes[:, 0], angular_boxes[:, 1])
        # An object that touches the border of a frame may have entered since.
        insets = np.radians(extents) * lens.get_focal_length(pose.zoom) / 2
        was_inside = (
            abs(np.column_stack([x - lens.width / 2, y - lens.height / 2])) + insets
            < (lens.width / 2, lens.height / 2)
        ).all(axis=1)
        ages_s[was_inside & (pose.zoom >= _MIN_ZOOM_RATIO * frame.pose.zoom)] = frame.time - time
    birth_densities *= np.clip(ages_s / _BIRTH_RECOVERY_S, _MIN_BIRTH_FACTOR, 1)
    return Measurements(
        frame.time,
        angular_boxes,
        np.square(box_sigmas) + get_pose_sigma(rig, frame) ** 2 + 1e-12,
        _LOG_SIZE_SIGMA,
        birth_densities,
        find_truncated_sides(lens, corners),
    )
