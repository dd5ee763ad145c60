"""Measures magnification against zoom position, and finds the optical zoom limit."""

import asyncio
import math

import cv2
import numpy as np

from activesearch.camera.autocalibration.capability_probe import NO_ZOOM_MESSAGE, InsufficientFeatures
from activesearch.camera.autocalibration.keyframes import Keyframe, PairwiseMatches
from activesearch.camera.autocalibration.view_graph import ViewGraph
from activesearch.camera.device import MotorPosition
from activesearch.camera.protocol import CameraUnsupported
from activesearch.geometry import Array, Image, Pose, compute_rotation_matrix, to_angles, wrap_angle

_LOG_ZOOM_STEP = math.log(1.45)
"""The intended increase of log magnification between consecutive samples."""
_MIN_LOG_ZOOM_STEP = 0.02
"""A smaller increase counts as no zoom."""
_MAX_STEP_COUNT = 22
_MAX_MATCH_FAILURES = 3
_MIN_OPTICAL_DETAIL_GAIN = 0.2
"""A step with a lower result from `_measure_detail_gain` is digital zoom."""
_MIN_TARGET_LANDMARKS = 20
_STATIC_INTERVAL_S = 8
"""Landmarks matched across this interval are preferred, because they are unlikely to be moving."""


class ZoomCurveEstimator:
    """Zooms in stepwise on a cluster of landmarks, adding a keyframe to `view_graph` at each step."""

    def __init__(self, view_graph: ViewGraph) -> None:
        self._view_graph = view_graph
        self._samples: list[Keyframe] = []
        """Keyframes from the widest zoom to the optical limit."""
        self.limit_reason: str | None = None
        """Why the curve ends before the camera's zoom range does, if it does."""
        self._grey_images: dict[Keyframe, Image] = {}
        self._target_pose, self._target_position = Pose(), MotorPosition()

    async def measure_zoom_curve(self) -> None:
        """Capture the samples, and zoom out again."""
        view_graph = self._view_graph
        min_zoom_position = view_graph.capabilities.min_position.zoom
        target_pose = _choose_target(view_graph)
        for _ in range(1 if view_graph.has_absolute_moves else 3):  # Relative moves need corrections.
            self._set_target(target_pose)
            first = await self._capture_sample(min_zoom_position, 1.0)
        if not first.is_localized:
            raise InsufficientFeatures
        self._samples, self._target_pose = [first], first.pose
        if digital_sample_count := await self._zoom_in_stepwise():
            del self._samples[-digital_sample_count:]
            is_bracketed = await self._bisect_optical_limit()
            if not is_bracketed and len(self._samples) > 3:
                # Noise can make a digital step pass as optical. The limit then lies in the preceding step.
                del self._samples[-1]
                await self._bisect_optical_limit()
            max_zoom = self._samples[-1].pose.zoom
            self.limit_reason = (
                f"zoom is limited to {max_zoom:.1f}×: more adds no detail, as with digital zoom"
            )
        if len(self._samples) < 2:
            raise CameraUnsupported(NO_ZOOM_MESSAGE)
        await self._capture_sample(min_zoom_position, 1.0)

    def build_curve(self) -> list[tuple[float, float]]:
        """Return strictly increasing pairs of zoom position and magnification, from the fitted poses."""
        curve = [(self._samples[0].position.zoom, 1.0)]
        for sample in self._samples[1:]:
            if sample.is_localized and sample.pose.zoom > curve[-1][1]:
                curve.append((sample.position.zoom, sample.pose.zoom))
        if len(curve) < 2:
            raise InsufficientFeatures
        return curve

    def _set_target(self, pose: Pose) -> None:
        self._target_pose, self._target_position = pose, self._view_graph.compute_position(pose, 0)

    async def _capture_sample(self, zoom_position: float, assumed_zoom: float) -> Keyframe:
        keyframe, capture = await self._view_graph.capture_keyframe(
            self._target_position._replace(zoom=zoom_position),
            self._target_pose._replace(zoom=assumed_zoom),
            neighbours=self._samples[-2:],
        )
        self._grey_images = {
            sample: grey for sample, grey in self._grey_images.items() if sample in self._samples[-4:]
        }
        self._grey_images[keyframe] = cv2.cvtColor(capture.image, cv2.COLOR_BGR2GRAY)
        return keyframe

    async def _zoom_in_stepwise(self) -> int:
        """Append samples about `_LOG_ZOOM_STEP` apart. Return how many of the last ones are digital zoom."""
        samples, max_position = self._samples, self._view_graph.capabilities.max_position.zoom
        step = 0.035 * (max_position - samples[0].position.zoom)
        failure_count = digital_sample_count = 0
        for _ in range(_MAX_STEP_COUNT):
            previous = samples[-1]
            position = min(previous.position.zoom + step, max_position)
            sample = await self._capture_sample(position, previous.pose.zoom * math.exp(_LOG_ZOOM_STEP))
            if (pair := self._view_graph.find_pair(previous, sample)) is None:
                failure_count += 1
                if failure_count == _MAX_MATCH_FAILURES:
                    self.limit_reason = (
                        f"zoom is limited to {previous.pose.zoom:.1f}×: too few features match beyond that"
                    )
                    break
                step /= 2
                continue
            log_zoom_step = math.log(sample.pose.zoom / previous.pose.zoom)
            has_zoomed = log_zoom_step > _MIN_LOG_ZOOM_STEP
            if has_zoomed:
                detail_gain = await asyncio.to_thread(
                    _measure_detail_gain, pair.points, self._grey_images[previous], self._grey_images[sample]
                )
                is_digital = detail_gain < _MIN_OPTICAL_DETAIL_GAIN and len(samples) > 2
                digital_sample_count = digital_sample_count + 1 if is_digital else 0
                samples.append(sample)
            if position == max_position or digital_sample_count == 2 or (not has_zoomed and len(samples) > 3):
                break
            max_step_factor = 2.5 if len(samples) < 4 else 1.5
            step *= min(max(_LOG_ZOOM_STEP / max(log_zoom_step, 1e-3), 0.4), max_step_factor)
            if 0 < max_position - position - step < 0.35 * step:  # Avoid a very short final step.
                step = (max_position - position) / 2 + 1e-9
            self._recentre_on_features(pair)
        return digital_sample_count

    def _recentre_on_features(self, pair: PairwiseMatches) -> None:
        """Aim at the densest cluster of the matches in `pair`, if few are near the centre of the frame."""
        optics, pose = self._view_graph.optics, pair.second.pose
        rays = pair.second.compute_rays(optics)[pair.second_indices]
        radius_deg = optics.build_lens().get_fov(pose.zoom)[1] / 4
        cluster_ray, cluster_size = _find_densest_cluster(rays, radius_deg)
        central_count = (
            rays @ compute_rotation_matrix(pose)[:, 2] > math.cos(math.radians(radius_deg))
        ).sum()
        self._target_pose = pose
        if (
            self._view_graph.has_absolute_moves
            and pose.zoom > 2.5
            and central_count < min(10, cluster_size / 2)
        ):
            self._set_target(_convert_ray_to_pose(cluster_ray, pose))

    async def _bisect_optical_limit(self) -> bool:
        """Move the last sample towards the optical limit, assuming that it lies between the last two samples.

        Return False if every tested interval was digital zoom, so that the limit may be below both.
        """
        is_bracketed = False
        for _ in range(2):
            lower, upper = self._samples[-2:]
            midpoint = await self._capture_sample(
                (lower.position.zoom + upper.position.zoom) / 2, math.sqrt(lower.pose.zoom * upper.pose.zoom)
            )
            if (pair := self._view_graph.find_pair(upper, midpoint)) is None:
                return True
            detail_gain = await asyncio.to_thread(
                _measure_detail_gain, pair.points[::-1], self._grey_images[midpoint], self._grey_images[upper]
            )
            is_upper_digital = detail_gain < 2 * _MIN_OPTICAL_DETAIL_GAIN
            self._samples[-1:] = [midpoint] if is_upper_digital else [midpoint, upper]
            is_bracketed |= not is_upper_digital
        return is_bracketed


def _choose_target(view_graph: ViewGraph) -> Pose:
    """Return the direction of the densest cluster of reachable landmarks."""
    limits = view_graph.compute_limits()
    for min_interval_s in _STATIC_INTERVAL_S, 0:
        rays = view_graph.collect_landmarks(min_interval_s).rays
        pans, tilts = to_angles(rays)
        is_pan_reachable = abs(wrap_angle(limits.clamp_pan(pans) - pans)) < 1e-6
        is_reachable = is_pan_reachable & (limits.tilt[0] < tilts) & (tilts < limits.tilt[1])
        if is_reachable.sum() >= _MIN_TARGET_LANDMARKS:
            cluster_ray, _ = _find_densest_cluster(rays[is_reachable][:3000], radius_deg=2.5)
            pose = _convert_ray_to_pose(cluster_ray, Pose())
            return pose._replace(pan=float(limits.clamp_pan(pose.pan)))
    raise InsufficientFeatures


def _find_densest_cluster(rays: Array, radius_deg: float) -> tuple[Array, int]:
    """Return the mean and the size of the largest set of `rays` within `radius_deg` of one of them."""
    is_neighbour = rays @ rays.T > math.cos(math.radians(radius_deg))
    is_member = is_neighbour[is_neighbour.sum(1).argmax()]
    return rays[is_member].mean(0), int(is_member.sum())


def _convert_ray_to_pose(ray: Array, reference: Pose) -> Pose:
    """Return a pose along `ray`, with the zoom of `reference` and a pan within 180° of it."""
    pan, tilt = to_angles(ray)
    return Pose(reference.pan + wrap_angle(float(pan) - reference.pan), float(tilt), reference.zoom)


def _measure_detail_gain(points: tuple[Array, Array], wider: Image, narrower: Image) -> float:
    """Return log(edge strength of `narrower` / that of upscaled `wider`) per unit of log magnification.

    `points` are the matches between the two grey images. The result is near 0 for digital zoom.
    """
    matrix, _ = cv2.estimateAffinePartial2D(points[0] - 0.5, points[1] - 0.5)
    if matrix is None:
        return 1.0
    height, width = narrower.shape
    upscaled = cv2.warpAffine(
        wider, matrix, (width, height), flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REPLICATE
    )
    interior = np.s_[height // 8 : -height // 8, width // 8 : -width // 8]
    upscaled_edges, narrower_edges = (
        cv2.Laplacian(grey[interior], cv2.CV_32F, ksize=3).std() + 1e-3 for grey in (upscaled, narrower)
    )
    log_magnification = math.log(math.hypot(*matrix[0, :2]))
    return math.log(narrower_edges / upscaled_edges) / max(log_magnification, 0.05)
