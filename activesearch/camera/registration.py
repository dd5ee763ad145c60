"""Estimates the pose of a frame from calibration landmarks and earlier wide frames."""

import math
from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from activesearch.camera.frame_signature import apply_high_pass, find_peak
from activesearch.camera.landmarks import FEATURE_IMAGE_WIDTH, Landmarks, convert_rotation_to_pose
from activesearch.geometry import (
    TO_INDEX,
    Array,
    Image,
    Lens,
    Pose,
    compute_angular_distance,
    compute_rotation_matrix,
)
from activesearch.images import shrink

_MIN_TEMPLATE_WIDTH_PX, _MAX_TEMPLATE_WIDTH_PX = 16, 200
_MIN_TEMPLATE_CONTRAST = 0.5
"""The minimum standard deviation of the filtered template, in grey levels."""
_MAX_SECOND_PEAK_RATIO = 0.7
_MAX_KEYFRAME_COUNT = 20
_MAX_KEYFRAME_SIDE_PX = 1600


class PoseEstimate(NamedTuple):
    """A pose estimated from an image, and its approximate error."""

    pose: Pose
    error_deg: float


class _Keyframe(NamedTuple):
    grey: Array
    pose: Pose
    landmarks: Landmarks


class KeyframeMap:
    """The calibration's landmarks, and the latest wide frame in each direction."""

    def __init__(self, lens: Lens, reference_landmarks: Landmarks) -> None:
        self._lens = lens
        self._reference_landmarks = reference_landmarks
        self._keyframes: deque[_Keyframe] = deque(maxlen=_MAX_KEYFRAME_COUNT)
        """Newest first."""

    def localize_wide_frame(
        self, landmarks: Landmarks, assumed_pose: Pose, search_radius_deg: float
    ) -> PoseEstimate | None:
        """Estimate the pose of a wide frame whose `landmarks` were computed for `assumed_pose`.

        The calibration's landmarks are tried first, so that errors do not accumulate from frame to frame.
        """
        hfov = self._lens.hfov
        references = [self._reference_landmarks.select_near(assumed_pose, 0.6 * hfov + search_radius_deg)]
        keyframes = self._find_keyframes_near(assumed_pose, 0.7 * hfov + search_radius_deg)
        references += [keyframe.landmarks for keyframe in keyframes[:3]]
        assumed_rotation = compute_rotation_matrix(assumed_pose)
        for reference in references:
            if (correction := landmarks.estimate_rotation_to(reference)) is not None:
                pose = convert_rotation_to_pose(correction @ assumed_rotation, assumed_pose.zoom)
                # A pan-tilt head cannot roll, so roll in the fitted rotation is a measure of its error.
                right_axis = correction @ assumed_rotation[:, 0]
                roll_rad = np.linalg.norm(right_axis - compute_rotation_matrix(pose)[:, 0])
                return PoseEstimate(pose, hfov * (1 / FEATURE_IMAGE_WIDTH + float(roll_rad) / 2))
        return None

    def localize_zoomed_frame(
        self, image: Image, assumed_pose: Pose, search_radius_deg: float
    ) -> PoseEstimate | None:
        """Estimate the pose of a zoomed `image` from the latest keyframe that contains `assumed_pose`."""
        for keyframe in self._keyframes:
            if self._lens.contains_direction(keyframe.pose, assumed_pose.pan, assumed_pose.tilt):
                return _register_to_keyframe(image, self._lens, assumed_pose, keyframe, search_radius_deg)
        return None

    def add_keyframe(self, image: Image, landmarks: Landmarks, assumed_pose: Pose, pose: Pose) -> None:
        """Store a wide frame captured at `pose`, whose `landmarks` were computed for `assumed_pose`."""
        replaced_ids = {id(keyframe) for keyframe in self._find_keyframes_near(pose, self._lens.hfov / 5)}
        self._keyframes = deque(
            (keyframe for keyframe in self._keyframes if id(keyframe) not in replaced_ids),
            maxlen=_MAX_KEYFRAME_COUNT,
        )
        grey = shrink(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), _MAX_KEYFRAME_SIDE_PX)
        correction = compute_rotation_matrix(pose) @ compute_rotation_matrix(assumed_pose).T
        self._keyframes.appendleft(_Keyframe(grey, pose, landmarks.rotate(correction)))

    def _find_keyframes_near(self, pose: Pose, radius_deg: float) -> list[_Keyframe]:
        """Return the keyframes within `radius_deg` of `pose`, nearest first."""

        def compute_distance(keyframe: _Keyframe) -> float:
            return compute_angular_distance(keyframe.pose, pose)

        nearby = [keyframe for keyframe in self._keyframes if compute_distance(keyframe) < radius_deg]
        return sorted(nearby, key=compute_distance)


def _register_to_keyframe(
    image: Image, lens: Lens, assumed_pose: Pose, keyframe: _Keyframe, search_radius_deg: float
) -> PoseEstimate | None:
    """Template-match a zoomed `image` in `keyframe`, within `search_radius_deg` of `assumed_pose`.

    Return None if the match is weak or ambiguous, as it is for water, sky and straight edges.
    """
    magnification = assumed_pose.zoom / keyframe.pose.zoom
    width = min(round(keyframe.grey.shape[1] / magnification), _MAX_TEMPLATE_WIDTH_PX)
    if width < _MIN_TEMPLATE_WIDTH_PX:
        return None
    height = round(width * lens.height / lens.width)
    grey = cv2.resize(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), (width, height), interpolation=cv2.INTER_AREA)
    template = apply_high_pass(cv2.GaussianBlur(grey, (0, 0), 0.7), 2)[2:-2, 2:-2]
    if template.std() < _MIN_TEMPLATE_CONTRAST:
        return None

    # The search window is a virtual view at the template's scale, padded by the search radius.
    focal_px = lens.get_focal_length(assumed_pose.zoom) * width / lens.width
    padding_px = min(math.ceil(focal_px * math.radians(search_radius_deg)), _MAX_TEMPLATE_WIDTH_PX) + 6
    window_width = width + 2 * padding_px
    window_hfov = 2 * math.degrees(math.atan(window_width / 2 / focal_px))
    window_lens = Lens(window_width, height + 2 * padding_px, window_hfov)
    window_pose = Pose(assumed_pose.pan, assumed_pose.tilt)
    if width * magnification < 0.7 * keyframe.grey.shape[1]:  # The warp would alias.
        keyframe = keyframe._replace(grey=shrink(keyframe.grey, round(width * magnification)))
    window = _warp_keyframe(keyframe, lens.hfov, window_lens, window_pose)

    scores = cv2.matchTemplate(apply_high_pass(window, 2)[2:-2, 2:-2], template, cv2.TM_CCOEFF_NORMED)
    score, (x, y), second_peak = find_peak(scores, 3)
    # A small template reaches a high correlation by chance more often.
    min_score = max(0.35, min(0.85, 14 / math.sqrt(template.size)))
    is_interior = 0 < x < 2 * padding_px and 0 < y < 2 * padding_px
    if score < min_score or second_peak > _MAX_SECOND_PEAK_RATIO * score or not is_interior:
        return None
    shift_x = x - padding_px + _interpolate_peak(scores[y, x - 1 : x + 2])
    shift_y = y - padding_px + _interpolate_peak(scores[y - 1 : y + 2, x])
    pan, tilt = window_lens.to_directions(
        window_pose, window_lens.width / 2 + shift_x, window_lens.height / 2 + shift_y
    )
    return PoseEstimate(Pose(float(pan), float(tilt), assumed_pose.zoom), math.degrees(1 / focal_px))


def _warp_keyframe(keyframe: _Keyframe, hfov: float, target_lens: Lens, target_pose: Pose) -> Array:
    """Reproject `keyframe`, whose lens spans `hfov` degrees, to `target_lens` at `target_pose`."""
    keyframe_lens = Lens(keyframe.grey.shape[1], keyframe.grey.shape[0], hfov)
    keyframe_projection = TO_INDEX @ keyframe_lens.compute_projection_matrix(keyframe.pose)
    target_projection = TO_INDEX @ target_lens.compute_projection_matrix(target_pose)
    return cv2.warpPerspective(
        keyframe.grey,
        keyframe_projection @ np.linalg.inv(target_projection),
        (target_lens.width, target_lens.height),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )


def _interpolate_peak(scores: Array) -> float:
    """Return the offset from the centre sample to the vertex of the parabola through three `scores`."""
    left, centre, right = scores
    return float((left - right) / (2 * min(left - 2 * centre + right, -1e-9)))
