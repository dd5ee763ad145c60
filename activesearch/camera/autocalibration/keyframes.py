"""Calibration keyframes, and geometrically verified feature matches between two of them."""

from dataclasses import dataclass

import cv2
import numpy as np

from activesearch.camera.device import MotorPosition
from activesearch.camera.landmarks import FEATURE_IMAGE_WIDTH, match_descriptors
from activesearch.camera.optics import Optics
from activesearch.geometry import Array, Pose, compute_rotation_matrix

_MIN_SIMILARITY_MODEL_ZOOM = 1.8
"""Above this magnification, perspective is negligible and a similarity transform replaces the homography."""
_MIN_SIMILARITY_INLIERS, _MIN_HOMOGRAPHY_INLIERS = 7, 12


@dataclass(eq=False)
class Keyframe:
    """The features of one calibration image, and its estimated pose."""

    position: MotorPosition
    time: float
    points: Array
    descriptors: Array
    pose: Pose
    direction_id: int
    """Equal for consecutive keyframes between which only the zoom moved."""
    is_wide: bool
    is_localized: bool = False
    """Whether matches connect it to the first keyframe."""

    def compute_rays(self, optics: Optics) -> Array:
        """Return the unit rays of `points`, in the mount's axes."""
        return np.asarray(optics.to_rays(self.points, self.pose.zoom) @ compute_rotation_matrix(self.pose).T)


@dataclass(eq=False)
class PairwiseMatches:
    """The features that two keyframes have in common, as indices into the `points` of each."""

    first: Keyframe
    second: Keyframe
    first_indices: Array
    second_indices: Array

    @property
    def points(self) -> tuple[Array, Array]:
        return self.first.points[self.first_indices], self.second.points[self.second_indices]


def match_keyframes(
    first: Keyframe, second: Keyframe, optics: Optics, max_error_deg: float = 180.0, keep_static: bool = False
) -> PairwiseMatches | None:
    """Return the RANSAC inliers among the matches of two keyframes, or None if there are too few.

    The current poses must agree on each match within `max_error_deg`, which rejects repeating structure such
    as a façade. Matches that have not moved in the image, such as text overlays, require `keep_static`.
    """
    first_indices, second_indices = match_descriptors(first.descriptors, second.descriptors)
    first_points, second_points = first.points[first_indices], second.points[second_indices]
    feature_pixel_size = max(optics.width / FEATURE_IMAGE_WIDTH, 1)
    _, selected = np.unique(first_points, axis=0, return_index=True)
    cosines = (first.compute_rays(optics)[first_indices] * second.compute_rays(optics)[second_indices]).sum(1)
    selected = selected[cosines[selected] >= np.cos(np.radians(max_error_deg))]
    if not keep_static:
        displacements = np.linalg.norm(first_points - second_points, axis=1)
        selected = selected[displacements[selected] > feature_pixel_size]
    is_narrow = min(first.pose.zoom, second.pose.zoom) > _MIN_SIMILARITY_MODEL_ZOOM
    min_inlier_count = _MIN_SIMILARITY_INLIERS if is_narrow else _MIN_HOMOGRAPHY_INLIERS
    if len(selected) < min_inlier_count:
        return None
    source, target = first_points[selected], second_points[selected]
    if is_narrow:
        _, inliers = cv2.estimateAffinePartial2D(source, target, ransacReprojThreshold=2 * feature_pixel_size)
    else:
        _, inliers = cv2.findHomography(source, target, cv2.RANSAC, 2.5 * feature_pixel_size)
    if inliers is None or inliers.sum() < min_inlier_count:
        return None
    selected = selected[inliers.ravel() > 0]
    return PairwiseMatches(first, second, first_indices[selected], second_indices[selected])
