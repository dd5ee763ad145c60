"""SIFT landmarks of a scene, and estimation of the rotation between two sets of them."""

import base64
import math
from dataclasses import dataclass

import cv2
import numpy as np

from activesearch.geometry import Array, Image, Lens, Pose, compute_rotation_matrix, to_angles
from activesearch.images import shrink

FEATURE_IMAGE_WIDTH = 640
"""Images are downscaled to at most this many pixels before feature detection."""
_MAX_FEATURE_COUNT = 600
_MAX_SUPPORT = 1 / 12
"""The largest radius of the area that a descriptor describes, as a fraction of the image width."""
_SUPPORT_PER_SIZE = 6.0
"""A SIFT descriptor's radius in keypoint sizes: 5.3 to the corner of its window, and the blur beyond."""
_MAX_DESCRIPTOR_DISTANCE = 250.0
"""Between two descriptors of one point. A descriptor's norm is 512."""
_MAX_SQUARED_DISTANCE_RATIO = 0.64
"""Lowe's ratio test at 0.8, for squared distances."""
_MIN_STATIC_FRACTION = 1 / 3
"""The camera has not moved if the static landmarks exceed this fraction of the displaced ones."""
_COVERAGE_RADIUS_RAD = math.radians(1.5)
_MIN_INLIER_COUNT = 12
_MIN_INLIER_SPREAD_RAD = math.radians(1.5)
_INLIER_THRESHOLD_RAD = math.radians(0.25)
_RANSAC_SAMPLE_COUNT = 128
_RECORD_DTYPE = np.dtype([("ray", "<f4", 3), ("descriptor", "u1", 128)])


def detect_features(image: Image) -> tuple[Array, Array]:
    """Return the (n, 2) pixel positions and (n, 128) SIFT descriptors of the strongest keypoints."""
    grey = shrink(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), FEATURE_IMAGE_WIDTH)
    sift = cv2.SIFT.create(_MAX_FEATURE_COUNT, contrastThreshold=0.02, enable_precise_upscale=True)
    keypoints, descriptors = sift.detectAndCompute(grey, None)
    if not keypoints:
        return np.empty((0, 2)), np.empty((0, 128), np.uint8)
    scale = np.divide(image.shape[1::-1], grey.shape[::-1])
    # Stored landmarks have no size, so only this bound tells which of them a later privacy zone touches.
    support_radii = np.array([keypoint.size for keypoint in keypoints]) * _SUPPORT_PER_SIZE
    is_small = support_radii <= _MAX_SUPPORT * grey.shape[1]
    points = (np.array([keypoint.pt for keypoint in keypoints]) + 0.5) * scale
    return points[is_small], descriptors[is_small].astype(np.uint8)


def compute_support_radius(hfov: float) -> float:
    """Return the degrees around a landmark that its descriptor may describe, in a frame `hfov` wide."""
    return math.degrees(2 * _MAX_SUPPORT * math.tan(math.radians(hfov) / 2))


def _compute_squared_distances(query: Array, train: Array) -> Array:
    """Return all pairwise squared distances. One matrix product is 4 times as fast as `cv2.BFMatcher`."""
    query, train = query.astype(np.float32), train.astype(np.float32)
    return np.asarray((query**2).sum(1)[:, None] + (train**2).sum(1) - 2 * query @ train.T)


def match_descriptors(query: Array, train: Array) -> tuple[Array, Array]:
    """Return the indices into `query` and `train` of mutual nearest neighbours that pass the ratio test."""
    if min(len(query), len(train)) < 2:
        return np.empty(0, int), np.empty(0, int)
    distances = _compute_squared_distances(query, train)
    query_indices, train_indices = np.arange(len(query)), distances.argmin(1)
    nearest_distances = distances[query_indices, train_indices]
    is_mutual = distances.argmin(0)[train_indices] == query_indices
    distances[query_indices, train_indices] = np.inf
    is_match = is_mutual & (nearest_distances < _MAX_SQUARED_DISTANCE_RATIO * distances.min(1))
    return query_indices[is_match], train_indices[is_match]


def align_rays(source: Array, target: Array) -> Array:
    """Return the least-squares (Kabsch) rotations from `source` to `target`, both shaped (..., n, 3)."""
    u, _, vt = np.linalg.svd(np.swapaxes(target, -1, -2) @ source)
    u[..., -1] *= np.linalg.det(u @ vt)[..., None]
    return np.asarray(u @ vt)


def convert_rotation_to_pose(matrix: Array, zoom: float) -> Pose:
    """Return the pose whose optical axis is that of the rotation `matrix`. Roll is discarded."""
    pan, tilt = to_angles(matrix[:, 2])
    return Pose(float(pan), float(tilt), zoom)


@dataclass(frozen=True)
class Landmarks:
    """Unit rays in the mount's axes, each with a SIFT descriptor. They contain no pixels."""

    rays: Array
    descriptors: Array

    @classmethod
    def from_image(cls, image: Image, lens: Lens, pose: Pose) -> Landmarks:
        points, descriptors = detect_features(image)
        rays = lens.to_rays(pose, points[:, 0], points[:, 1])
        return cls(rays / np.linalg.norm(rays, axis=1, keepdims=True), descriptors)

    def to_base64(self) -> str:
        records = np.empty(len(self.rays), _RECORD_DTYPE)
        records["ray"], records["descriptor"] = self.rays, self.descriptors
        return base64.b64encode(records.tobytes()).decode()

    @classmethod
    def from_base64(cls, text: str) -> Landmarks:
        """Parse the output of `to_base64`. Raise ValueError if `text` is malformed."""
        records = np.frombuffer(base64.b64decode(text, validate=True), _RECORD_DTYPE)
        return cls(records["ray"].astype(float), records["descriptor"].copy())

    def select(self, is_selected: Array) -> Landmarks:
        return Landmarks(self.rays[is_selected], self.descriptors[is_selected])

    def select_near(self, pose: Pose, radius_deg: float) -> Landmarks:
        """Return the landmarks within `radius_deg` of the optical axis of `pose`."""
        optical_axis = compute_rotation_matrix(pose)[:, 2]
        return self.select(self.rays @ optical_axis > math.cos(math.radians(radius_deg)))

    def exclude_mask(self, mask: Array, lens: Lens, pose: Pose) -> Landmarks:
        """Drop the landmarks of a frame at `pose` whose descriptors may overlap `mask`."""
        distances = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
        columns, rows = (axis.astype(int) for axis in lens.to_pixels(pose, *to_angles(self.rays)))
        return self.select(distances[rows, columns] > _MAX_SUPPORT * lens.width)

    def rotate(self, matrix: Array) -> Landmarks:
        """Return a copy with every ray multiplied by the rotation `matrix`."""
        return Landmarks(self.rays @ matrix.T, self.descriptors)

    def estimate_rotation_to(self, other: Landmarks) -> Array | None:
        """Return the rotation that aligns these landmarks with `other`, or None if it has too few inliers."""
        query_indices, train_indices = match_descriptors(self.descriptors, other.descriptors)
        return _fit_rotation(self.rays[query_indices], other.rays[train_indices])


def _fit_rotation(source: Array, target: Array) -> Array | None:
    """Fit a rotation from `source` rays to `target` rays by RANSAC. Return None if it has too few inliers."""
    if len(source) < _MIN_INLIER_COUNT:
        return None
    samples = np.random.default_rng(0).integers(len(source), size=(_RANSAC_SAMPLE_COUNT, 2))
    hypotheses = align_rays(source[samples], target[samples])
    inlier_masks = np.linalg.norm(source @ hypotheses.swapaxes(1, 2) - target, axis=2) < _INLIER_THRESHOLD_RAD
    is_inlier = inlier_masks[inlier_masks.sum(1).argmax()]
    inliers = source[is_inlier]
    # SIFT lists a point once for each of its orientations, and a small cluster may be one moving object.
    if len(np.unique(inliers, axis=0)) < _MIN_INLIER_COUNT or inliers.std(0).max() < _MIN_INLIER_SPREAD_RAD:
        return None
    return align_rays(inliers, target[is_inlier])


@dataclass(frozen=True)
class Shift:
    """The rotation that aligns the `rays` of a frame with reference landmarks."""

    matrix: Array
    rays: Array
    is_ambiguous: bool = False
    """Whether another rotation may fit as well, as it does on a repeating texture."""

    @property
    def degrees(self) -> float:
        """The largest displacement of any ray."""
        return self.compute_difference(Shift(np.eye(3), self.rays))

    def compute_difference(self, other: Shift) -> float:
        """Return the largest angle, in degrees, between the results of the two rotations on any ray."""
        return math.degrees(np.linalg.norm(self.rays @ (self.matrix - other.matrix).T, axis=1).max())


def measure_shift(reference: Landmarks, observed: Landmarks, tolerance: float) -> Shift | None:
    """Return the shift of `observed` from `reference`, or None if they have too few matches.

    Scenery that moves or repeats fits more than one rotation. One beyond `tolerance` degrees is chosen only
    if it has several times as many inliers as one within it, excluding the inliers of both.
    """
    if min(len(reference.rays), len(observed.rays)) < _MIN_INLIER_COUNT:
        return None
    distances = _compute_squared_distances(observed.descriptors, reference.descriptors)
    distances[distances > _MAX_DESCRIPTOR_DISTANCE**2] = np.inf

    def compute_cosines(matrix: Array) -> Array:
        return np.asarray(observed.rays @ matrix.T @ reference.rays.T)

    def match_nearby(matrix: Array, radius_rad: float) -> tuple[Array, Array]:
        nearby_distances = np.where(compute_cosines(matrix) > math.cos(radius_rad), distances, np.inf)
        return np.isfinite(nearby_distances.min(1)), nearby_distances.argmin(1)

    def find_inliers(shift: Shift) -> Array:
        return match_nearby(shift.matrix, _INLIER_THRESHOLD_RAD)[0]

    def build_shift(matrix: Array | None, is_ambiguous: bool = False) -> Shift | None:
        return None if matrix is None else Shift(matrix, observed.rays, is_ambiguous)

    large_shift = build_shift(observed.estimate_rotation_to(reference))
    if large_shift and large_shift.degrees <= tolerance:
        small_shift: Shift | None = large_shift
        large_shift = build_shift(observed.select(~find_inliers(large_shift)).estimate_rotation_to(reference))
    else:
        is_matched, indices = match_nearby(np.eye(3), math.radians(tolerance))
        matrix = _fit_rotation(observed.rays[is_matched], reference.rays[indices[is_matched]])
        small_shift = build_shift(matrix, is_ambiguous=True)
    if small_shift is None or small_shift.degrees > tolerance:
        return large_shift
    if large_shift is None:
        return small_shift
    fits_large, fits_small = find_inliers(large_shift), find_inliers(small_shift)
    # A landmark that `large_shift` rotates out of the reference's area is no evidence against it.
    is_covered = compute_cosines(large_shift.matrix).max(1) > math.cos(_COVERAGE_RADIUS_RAD)
    displaced_count = (fits_large & ~fits_small).sum()
    static_count = (fits_small & ~fits_large & is_covered).sum()
    has_moved = displaced_count >= max(_MIN_INLIER_COUNT, static_count / _MIN_STATIC_FRACTION)
    return large_shift if has_moved else small_shift


def measure_displacement(old: Landmarks, new: Landmarks) -> float | None:
    """Return the largest displacement of `new` from `old`, in degrees, or None if they cannot be aligned."""
    matrix = new.estimate_rotation_to(old)
    if matrix is None:
        return None
    return math.degrees(np.linalg.norm(new.rotate(matrix).rays - new.rays, axis=1).max())
