"""The keyframes captured during calibration, their matches, and the camera model fitted to them."""

import asyncio
import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array, csgraph

from activesearch.camera.autocalibration.bundle_adjustment import BundleFit, adjust_bundle
from activesearch.camera.autocalibration.capability_probe import PAN, TILT, InsufficientFeatures, ProbeResult
from activesearch.camera.autocalibration.keyframes import Keyframe, PairwiseMatches, match_keyframes
from activesearch.camera.calibration import Axis
from activesearch.camera.device import MotorPosition, TimestampedImage
from activesearch.camera.landmarks import Landmarks, align_rays, convert_rotation_to_pose, detect_features
from activesearch.camera.optics import Optics
from activesearch.camera.protocol import CaptureFailed
from activesearch.camera.settle import Settler
from activesearch.camera.timing import CameraTiming
from activesearch.geometry import Array, Limits, Pose, compute_angular_distance, wrap_angle

MIN_WIDE_KEYFRAME_COUNT = 4
"""Bundle adjustment needs this many localized wide keyframes."""
_MAX_PAIR_ERROR_PX = 1.5
"""A pair with a larger median residual, in pixels of the feature image, matched waves or clouds."""
_MAX_LANDMARKS_PER_KEYFRAME = 300
_MIN_LANDMARK_SEPARATION_DEG = 0.2
_NEIGHBOUR_COUNT = 4
"""A new wide keyframe is matched against this many nearest ones."""
_MIN_VIEW_CHANGE_DEG = 10
"""After a longer move, an unchanged image is stale."""
_MAX_TILT_DEG = 80
_MAX_PAN_POSITION = 0.985
"""In device units. It keeps the head off the pan seam."""


class ViewGraph:
    """Until the first `refine_model`, `optics` is a default and the first keyframe is assumed to be level."""

    def __init__(self, probe: ProbeResult, timing: CameraTiming) -> None:
        self.controller, self.capabilities = probe.controller, probe.capabilities
        self.settler = Settler(self.controller, timing)
        self.has_absolute_moves = self.controller.pan_tilt_mode == "absolute"
        height, width = probe.capture.image.shape[:2]
        self.optics = Optics(width=width, height=height, focal=0.9)
        self.keyframes: list[Keyframe] = []
        self.pairs: list[PairwiseMatches] = []
        scales = [math.degrees(gain / self.optics.focal) for gain in probe.gains]
        self.axes = [
            Axis(scale=scale, offset=-scale * position, low=-720, high=720)
            for scale, position in zip(scales, self.controller.position[:2], strict=True)
        ]
        """Pan and tilt."""
        self.aim_error = 0.0
        """The root-mean-square residual of the axis fits, in degrees."""
        self._attempted_pairs: set[tuple[Keyframe, Keyframe]] = set()
        self._is_refined = False

    @property
    def wide_keyframes(self) -> list[Keyframe]:
        """The localized keyframes at the widest zoom."""
        return [keyframe for keyframe in self.keyframes if keyframe.is_wide and keyframe.is_localized]

    def clamp_direction(self, pan: float, tilt: float) -> tuple[float, float]:
        """Return the nearest reachable direction that avoids the pan seam, the zenith and the nadir."""
        tilt = min(max(tilt, -_MAX_TILT_DEG), _MAX_TILT_DEG)
        if not self.has_absolute_moves:
            return pan, tilt
        pan_axis, tilt_axis = self.axes
        min_position, max_position = self.capabilities.min_position, self.capabilities.max_position
        position = MotorPosition(pan_axis.to_units(pan), tilt_axis.to_units(tilt)).clamp(
            min_position._replace(pan=max(min_position.pan, -_MAX_PAN_POSITION)),
            max_position._replace(pan=min(max_position.pan, _MAX_PAN_POSITION)),
        )
        return pan_axis.to_degrees(position.pan), tilt_axis.to_degrees(position.tilt)

    def compute_position(self, pose: Pose, zoom_position: float) -> MotorPosition:
        """Return the motor position for the direction of `pose`, by the current axis fits."""
        if self.keyframes and not self.has_absolute_moves:
            last = self.keyframes[-1]
            pan, tilt = (
                last.position[axis] + self.axes[axis].compute_relative_move(pose[axis] - last.pose[axis])
                for axis in (PAN, TILT)
            )
            return MotorPosition(pan, tilt, zoom_position)
        pan_axis, tilt_axis = self.axes
        position = MotorPosition(pan_axis.to_units(pose.pan), tilt_axis.to_units(pose.tilt), zoom_position)
        if self.has_absolute_moves:
            return position.clamp(self.capabilities.min_position, self.capabilities.max_position)
        return position

    async def capture_wide_keyframe(self, pan: float, tilt: float) -> Keyframe:
        """Capture a keyframe at the widest zoom, as near to the direction as `clamp_direction` allows."""
        pose = Pose(*self.clamp_direction(pan, tilt))
        target = self.compute_position(pose, self.capabilities.min_position.zoom)
        keyframe, _ = await self.capture_keyframe(target, pose)
        return keyframe

    async def capture_keyframe(
        self, target: MotorPosition, assumed_pose: Pose, neighbours: Sequence[Keyframe] = ()
    ) -> tuple[Keyframe, TimestampedImage]:
        """Capture a keyframe at `target` and add it to the graph.

        A zoomed keyframe is matched against `neighbours`, and a wide one against the nearest wide keyframes.
        """
        last = self.keyframes[-1] if self.keyframes else None
        must_change_view = (
            last is not None
            and self.has_absolute_moves
            and compute_angular_distance(last.pose, assumed_pose) > _MIN_VIEW_CHANGE_DEG
        )
        try:
            settled = await self.settler.capture_settled_image(target, assumed_pose.zoom, must_change_view)
        except CaptureFailed:
            settled = await self.settler.capture_settled_image(
                target, assumed_pose.zoom, must_change_view=False
            )
        points, descriptors = await asyncio.to_thread(detect_features, settled.capture.image)
        direction_id = len(self.keyframes)
        if last and last.position[:2] == settled.position[:2]:
            direction_id = last.direction_id
        is_wide = target.zoom == self.capabilities.min_position.zoom
        keyframe = Keyframe(
            settled.position, settled.capture.time, points, descriptors, assumed_pose, direction_id, is_wide
        )
        await asyncio.to_thread(self._add_keyframe, keyframe, neighbours)
        return keyframe, settled.capture

    def _add_keyframe(self, keyframe: Keyframe, neighbours: Sequence[Keyframe]) -> None:
        keyframe.is_localized = not self.keyframes
        if keyframe.is_wide:
            neighbours = sorted(
                self.wide_keyframes, key=lambda other: compute_angular_distance(other.pose, keyframe.pose)
            )[:_NEIGHBOUR_COUNT]
        pairs = [pair for neighbour in neighbours if (pair := self._add_pair(neighbour, keyframe))]
        if pairs:
            self._localize_second_keyframe(max(pairs, key=lambda pair: len(pair.first_indices)))
        self.keyframes.append(keyframe)
        if keyframe.is_wide and len(self.wide_keyframes) > 5:
            self._fit_axes()

    def _add_pair(self, first: Keyframe, second: Keyframe) -> PairwiseMatches | None:
        """Match two keyframes, and store and return the matches if there are enough."""
        self._attempted_pairs.add((first, second))
        is_zoom_only = first.direction_id == second.direction_id
        lens, max_aim_error_deg = self.optics.build_lens(), 5 * self.aim_error
        if not self._is_refined:
            max_error_deg = 180.0
        elif second.is_wide and not self.has_absolute_moves:  # The head may have stopped at a limit.
            max_error_deg = lens.hfov
        elif second.is_wide and abs(first.pose.pan - second.pose.pan) < 180:
            max_error_deg = max_aim_error_deg + 4
        else:
            hfov, _ = lens.get_fov(first.pose.zoom)
            max_error_deg = (0 if is_zoom_only else max_aim_error_deg) + 0.3 * hfov
        pair = match_keyframes(first, second, self.optics, max_error_deg, keep_static=is_zoom_only)
        if pair:
            self.pairs.append(pair)
        return pair

    def _localize_second_keyframe(self, pair: PairwiseMatches) -> None:
        """Estimate the pose of `pair.second` from that of `pair.first`."""
        keyframe, points = pair.second, pair.points[1]
        reference_rays = pair.first.compute_rays(self.optics)[pair.first_indices]
        zoom = keyframe.pose.zoom
        for _ in range(0 if keyframe.is_wide else 3):  # Scale the zoom until the angular spreads are equal.
            rays = self.optics.to_rays(points, zoom)
            zoom *= math.sqrt(rays.var(0).sum() / reference_rays.var(0).sum())
        pose = convert_rotation_to_pose(align_rays(self.optics.to_rays(points, zoom), reference_rays), zoom)
        keyframe.pose = pose._replace(pan=keyframe.pose.pan + wrap_angle(pose.pan - keyframe.pose.pan))
        keyframe.is_localized = True

    def find_pair(self, first: Keyframe, second: Keyframe) -> PairwiseMatches | None:
        """Return the matches between `first` and the later keyframe `second`, if any."""
        return next((pair for pair in self.pairs if (pair.first, pair.second) == (first, second)), None)

    def close_loops(self) -> None:
        """Match the wide keyframes that overlap across the pan seam."""
        max_distance_deg = 0.75 * self.optics.build_lens().hfov
        for first, second in itertools.combinations(self.wide_keyframes, 2):
            is_overlapping = compute_angular_distance(first.pose, second.pose) < max_distance_deg
            is_across_seam = abs(first.pose.pan - second.pose.pan) > 180
            if is_overlapping and is_across_seam and (first, second) not in self._attempted_pairs:
                self._add_pair(first, second)

    def refine_model(self, square_pixels: bool = False) -> BundleFit:
        """Run bundle adjustment up to three times, removing outlier pairs, and then fit the axes."""
        for _ in range(3):
            self._remove_disconnected_keyframes()
            keyframes = [keyframe for keyframe in self.keyframes if keyframe.is_localized]
            if len(self.wide_keyframes) < MIN_WIDE_KEYFRAME_COUNT:
                raise InsufficientFeatures
            fit = adjust_bundle(self.optics, keyframes, self.pairs, square_pixels)
            self.apply_fit(fit, keyframes)
            if max(fit.errors_px) < _MAX_PAIR_ERROR_PX:
                break
            threshold_px = max(_MAX_PAIR_ERROR_PX, max(fit.errors_px) / 3)
            self.pairs = [
                pair for pair, error in zip(self.pairs, fit.errors_px, strict=True) if error < threshold_px
            ]
        self._fit_axes()
        self._is_refined = True
        return fit

    def apply_fit(self, fit: BundleFit, keyframes: list[Keyframe]) -> None:
        """Adopt the optics of `fit`, and its poses for `keyframes`."""
        self.optics = fit.optics
        for keyframe, pose in zip(keyframes, fit.poses, strict=True):
            keyframe.pose = pose

    def _remove_disconnected_keyframes(self) -> None:
        """Clear `is_localized` and remove the pairs outside the first keyframe's connected component."""
        index_of = {keyframe: index for index, keyframe in enumerate(self.keyframes)}
        rows = [index_of[pair.first] for pair in self.pairs]
        columns = [index_of[pair.second] for pair in self.pairs]
        adjacency = coo_array((np.ones(len(rows)), (rows, columns)), shape=(len(index_of), len(index_of)))
        _, labels = csgraph.connected_components(adjacency, directed=False)
        for keyframe, label in zip(self.keyframes, labels, strict=True):
            keyframe.is_localized = bool(label == labels[0])
        self.pairs = [pair for pair in self.pairs if pair.first.is_localized]

    def _fit_axes(self) -> None:
        """Regress degrees on device units for each axis, and update `axes` and `aim_error`."""
        standard_errors = []
        for axis in PAN, TILT:
            if self.has_absolute_moves:
                rows, constant_name = self._build_position_rows(axis), "offset"
            else:
                rows, constant_name = self._build_move_rows(axis), "coast"
            ridge = 0.0 if self.has_absolute_moves else 0.02
            scale, constant, standard_error = _fit_robust_line(rows, ridge)
            self.axes[axis] = self.axes[axis].model_copy(update={"scale": scale, constant_name: constant})
            standard_errors.append(standard_error)
        self.aim_error = math.sqrt(np.mean(np.square(standard_errors)))

    def _build_position_rows(self, axis: int) -> Array:
        """Return a row (device units, 1, degrees) for each direction that has a localized keyframe."""
        by_direction = {
            keyframe.direction_id: keyframe for keyframe in self.keyframes if keyframe.is_localized
        }
        return np.array(
            [(keyframe.position[axis], 1, keyframe.pose[axis]) for keyframe in by_direction.values()]
        )

    def _build_move_rows(self, axis: int) -> Array:
        """Return a row (device units, sign of the angle, degrees) for each move along `axis`."""
        moves = np.array(
            [
                (end.position[axis] - start.position[axis], end.pose[axis] - start.pose[axis])
                for start, end in itertools.pairwise(self.keyframes)
                if start.is_localized and end.is_localized
            ]
        )
        moves = moves[moves[:, 0] != 0]
        signs = np.sign(moves[:, 0] * self.axes[axis].scale)
        return np.column_stack([moves[:, 0], signs, moves[:, 1]])

    def compute_limits(self) -> Limits:
        """Return the advertised range in degrees or, without absolute moves, that of the wide keyframes."""
        if self.has_absolute_moves:
            extremes = self.capabilities.min_position, self.capabilities.max_position
            pans = [self.axes[PAN].to_degrees(position.pan) for position in extremes]
            tilts = [self.axes[TILT].to_degrees(position.tilt) for position in extremes]
        else:
            pans = [keyframe.pose.pan for keyframe in self.wide_keyframes]
            tilts = [keyframe.pose.tilt for keyframe in self.wide_keyframes]
        min_tilt, max_tilt = Limits().tilt
        return Limits((min(pans), max(pans)), (max(min(tilts), min_tilt), min(max(tilts), max_tilt)), False)

    def collect_landmarks(self, min_interval_s: float = 0.0) -> Landmarks:
        """Return the distinct points matched between wide keyframes at least `min_interval_s` apart."""
        matched_indices: dict[Keyframe, set[int]] = {}
        for pair in self.pairs:
            if (
                pair.first.is_wide
                and pair.second.is_wide
                and pair.second.time - pair.first.time >= min_interval_s
            ):
                matched_indices.setdefault(pair.first, set()).update(pair.first_indices.tolist())
        rays, descriptors = [np.empty((0, 3))], [np.empty((0, 128), np.uint8)]
        max_cosine = math.cos(math.radians(_MIN_LANDMARK_SEPARATION_DEG))
        for keyframe, index_set in matched_indices.items():
            indices, keyframe_rays = np.array(sorted(index_set)), keyframe.compute_rays(self.optics)
            # A duplicate landmark would make every match with it fail the ratio test.
            is_new = (keyframe_rays[indices] @ np.concatenate(rays).T).max(1, initial=0) < max_cosine
            stride = 1 + int(is_new.sum()) // _MAX_LANDMARKS_PER_KEYFRAME
            indices = indices[is_new][::stride]
            rays.append(keyframe_rays[indices])
            descriptors.append(keyframe.descriptors[indices])
        return Landmarks(np.concatenate(rays), np.concatenate(descriptors))


def _fit_robust_line(rows: Array, ridge: float) -> tuple[float, float, float]:
    """Regress the third column of `rows` on the first two, excluding outliers such as moves to a limit.

    `ridge` shrinks the second coefficient. Return both coefficients and the residual standard error.
    """
    min_threshold_deg = 0.5
    # Initialise from the exact fit to the two rows that minimises the 70th percentile of the residuals.
    row_pairs = rows[np.transpose(np.triu_indices(len(rows), 1))]
    hypotheses = np.linalg.pinv(row_pairs[..., :2]) @ row_pairs[..., 2:]
    hypothesis_residuals = abs(rows[:, :2] @ hypotheses - rows[:, 2:])[..., 0]
    residuals = hypothesis_residuals[np.quantile(hypothesis_residuals, 0.7, axis=1).argmin()]
    is_inlier = residuals <= max(4 * np.quantile(residuals, 0.7), min_threshold_deg)
    for _ in range(4):
        system = np.vstack([rows[is_inlier], [[0, ridge, 0]]])
        slope, constant = np.linalg.lstsq(system[:, :2], system[:, 2])[0]
        residuals = abs(rows[:, :2] @ [slope, constant] - rows[:, 2])
        is_inlier = residuals <= max(6 * np.median(residuals), min_threshold_deg)
    standard_error = math.sqrt((residuals[is_inlier] ** 2).sum() / max(is_inlier.sum() - 2, 1))
    return float(slope), float(constant), standard_error
