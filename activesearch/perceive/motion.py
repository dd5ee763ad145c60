"""Motion detection in the stream of one wide view: moving blobs, new still blobs and vacated regions."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from activesearch import images
from activesearch.boxes import get_slices, to_angular_boxes
from activesearch.geometry import Array, Image, Lens, Pose, compute_offset
from activesearch.perceive.alignment import AlignmentReference
from activesearch.perceive.background import KERNEL_3X3, BackgroundModel, compute_difference

BLOB = np.dtype(
    [
        ("box", float, 4),  # pan, tilt, width and height, in degrees
        ("velocity", float, 2),  # degrees per second, right and up; NaN if too slow to measure
        ("colour", float, 3),  # mean BGR
        ("contrast", float),  # mean difference from the background, in detection thresholds
        ("area_px", float),
        ("salience", float),  # from 0 to 1: its area, relative to that of the frame's typical moving blob
    ]
)
_WORK_SIZE_PX = 960
_BORDER_PX = 3
_LIGHTING_CHANGE_FRACTION, _GLOBAL_CHANGE_FRACTION = 0.02, 0.35
"""With this much foreground the lighting is matched again; with that much, the background is replaced."""
_MAX_BLOB_COUNT = 120
_MAX_FLOW_POINTS = 8
_MIN_TILE_PX = 24
_MIN_TILE_FILL = 0.08
_MIN_SALIENCE = 0.02
"""A blob with less than this fraction of the area of the typical moving one is a fragment or noise."""
_MAX_FLOW_SIZES = 1.5
"""A blob that seems to move further than this between two frames has a false flow."""
_REFERENCE_LIFETIME_S = 60.0
_MAX_FRAME_GAP_S = 2.5
"""Frames further apart than this are not compared for motion."""
_VACATED_EDGE_RATIO = 1.15
"""A region has been vacated if the background has this much more edge energy there than the frame."""


@dataclass(frozen=True)
class Motion:
    """What one frame shows against the previous frame and the background."""

    blobs: Array = field(default_factory=lambda: np.zeros(0, BLOB))
    vacated: Array = field(default_factory=lambda: np.zeros((0, 4)))
    """The angular boxes of regions that an object of the background has left."""
    is_global_change: bool = False
    """Whether the background had to be replaced, which hides whatever arrived meanwhile."""


class MotionDetector:
    """Compares the frames of one view. They are aligned to the first, whose pose all directions refer to."""

    def __init__(self, lens: Lens, image: Image, pose: Pose, time: float, mask: Array | None) -> None:
        image, self._valid = _prepare_image(image, mask)
        self._lens, self._pose = Lens(image.shape[1], image.shape[0], lens.hfov), pose
        self._background = BackgroundModel(image, time)
        self._reference, self._reference_time = AlignmentReference(image, self._valid), time
        self._previous_foreground: Array | None = None
        self._homography: Array | None = None
        self._previous_image, self._previous_time = image, time

    def detect_motion(
        self, image: Image, pose: Pose, time: float, mask: Array | None, has_moved: bool
    ) -> Motion | None:
        """Return the motion in a frame, or None for the first frame after a move, which is only aligned."""
        image, valid = _prepare_image(image, mask)
        background, interval_s = self._background, time - self._previous_time
        is_first = has_moved or not 0 < interval_s <= _MAX_FRAME_GAP_S
        if is_first:
            self._previous_foreground = None
            self._align(image, valid, pose, time)
        if self._homography is not None:
            size = self._lens.width, self._lens.height
            image = cv2.warpPerspective(image, self._homography, size, borderMode=cv2.BORDER_REPLICATE)
            valid = cv2.warpPerspective(valid, self._homography, size, flags=cv2.INTER_NEAREST)
        previous, self._previous_image, self._previous_time = self._previous_image, image, time
        if is_first:
            background.match_lighting(image)
            if has_moved:
                return None

        valid = valid & self._valid
        difference, foreground = self._find_foreground(image, valid)
        may_be_lighting = cv2.countNonZero(foreground) > _LIGHTING_CHANGE_FRACTION * foreground.size
        if may_be_lighting or background.is_update_due(time):
            background.match_lighting(image)
            difference, foreground = self._find_foreground(image, valid)
        if cv2.countNonZero(cv2.dilate(foreground, KERNEL_3X3)) > _GLOBAL_CHANGE_FRACTION * foreground.size:
            background.restart(image)
            self._reference, self._reference_time = AlignmentReference(image, self._valid), time
            return Motion(is_global_change=True)

        motion = Motion()
        if cv2.hasNonZero(foreground):
            motion = self._segment_foreground(
                image, None if is_first else previous, foreground, difference, interval_s
            )
        self._previous_foreground = foreground
        if background.is_update_due(time):
            background.update(image, time, foreground, difference, valid)
        return motion

    def _segment_foreground(
        self, image: Image, previous: Image | None, foreground: Array, difference: Array, interval_s: float
    ) -> Motion:
        """Split `foreground` into blobs. With no `previous` frame, none of them counts as moving."""
        moving: Array = np.zeros_like(foreground)
        if previous is not None:
            frame_difference = compute_difference(image, previous)
            has_changed = cv2.compare(frame_difference, self._background.threshold, cv2.CMP_GT)
            moving = cv2.dilate(has_changed, KERNEL_3X3) & foreground
        boxes, areas_px = _segment_moving(moving)
        typical_area_px = _get_weighted_median(areas_px, areas_px)
        min_area_px = _MIN_SALIENCE * typical_area_px
        boxes = boxes[areas_px >= min_area_px]
        moving_blobs = self._describe_blobs(image, moving, difference, boxes)
        if previous is not None and len(boxes):
            frames = _remove_background((image, previous), (foreground, self._previous_foreground))
            self._measure_flow(moving_blobs, boxes, moving, frames, interval_s)
        still_boxes, vacated_boxes = self._segment_still(image, foreground, moving, min_area_px)
        blobs = np.concatenate(
            [moving_blobs, self._describe_blobs(image, foreground, difference, still_boxes)]
        )
        blobs["salience"] = np.minimum(blobs["area_px"] / max(typical_area_px, 1), 1)
        return Motion(blobs, to_angular_boxes(self._lens, self._pose, vacated_boxes))

    def _align(self, image: Image, valid: Array, reported_pose: Pose, time: float) -> None:
        lens = self._lens
        if time - self._reference_time > _REFERENCE_LIFETIME_S:
            self._reference, self._reference_time = (
                AlignmentReference(self._background.image, self._valid),
                time,
            )
        # Open water correlates with nothing, and then the reported pose has to do.
        pose = self._reference.estimate_pose(image, valid, lens, self._pose) or reported_pose
        self._homography = lens.compute_projection_matrix(self._pose) @ np.linalg.inv(
            lens.compute_projection_matrix(pose)
        )

    def _find_foreground(self, image: Image, valid: Array) -> tuple[Array, Array]:
        difference: Array = compute_difference(image, self._background.image) & valid
        return difference, cv2.compare(difference, self._background.threshold, cv2.CMP_GT)

    def _segment_still(
        self, image: Image, foreground: Array, moving: Array, min_area_px: float
    ) -> tuple[Array, Array]:
        """Return the boxes of the components with no moving pixel: those that are new, and those vacated."""
        labels, boxes, areas_px = _label_components(foreground)
        is_still = _count_pixels(labels, moving, len(boxes)) == 0
        indices = np.flatnonzero(is_still & (areas_px >= min_area_px))
        kept, vacated = [], []
        for index in indices[np.argsort(-boxes[indices, 2:].prod(axis=1), kind="stable")][:_MAX_BLOB_COUNT]:
            box = tuple(boxes[index].tolist())
            area = get_slices(box, 2, self._lens.width, self._lens.height)
            background_edges = _compute_edge_energy(self._background.image[area])
            if background_edges > _VACATED_EDGE_RATIO * _compute_edge_energy(image[area]):
                self._background.absorb(image, area)
                vacated.append(box)
            else:
                kept.append(box)
        return np.reshape(kept, (-1, 4)), np.reshape(vacated, (-1, 4))

    def _measure_flow(
        self, blobs: Array, boxes: Array, moving: Array, frames: tuple[Image, Image], interval_s: float
    ) -> None:
        """Set the velocities of `blobs` from the optical flow between the current and the previous frame."""
        points = np.array([_sample_points(moving, box) for box in boxes.tolist()], np.float32)
        current, previous = frames
        flat_points = points.reshape(-1, 1, 2)
        origins = cv2.calcOpticalFlowPyrLK(
            current, previous, flat_points, flat_points.copy(), winSize=(13, 13), maxLevel=2
        )[0]
        shifts = np.median(points - origins.reshape(points.shape), axis=1)
        earlier = to_angular_boxes(self._lens, self._pose, boxes - np.pad(shifts, ((0, 0), (0, 2))))
        blobs["velocity"] = compute_offset(earlier[:, :2], blobs["box"][:, :2]) / interval_s
        blobs["velocity"][np.hypot(*shifts.T) > _MAX_FLOW_SIZES * boxes[:, 2:].max(axis=1)] = np.nan

    def _describe_blobs(self, image: Image, pixels: Array, difference: Array, boxes: Array) -> Array:
        blobs = np.zeros(len(boxes), BLOB)
        blobs["box"], blobs["velocity"] = to_angular_boxes(self._lens, self._pose, boxes), np.nan
        for blob, box in zip(blobs, boxes.tolist(), strict=True):
            area = get_slices(box, 0, self._lens.width, self._lens.height)
            blob["colour"] = cv2.mean(image[area], pixels[area])[:3]
            threshold = cv2.mean(self._background.threshold[area])[0]
            blob["contrast"] = cv2.mean(difference[area], pixels[area])[0] / threshold
            blob["area_px"] = cv2.countNonZero(pixels[area])
        return blobs


def _prepare_image(image: Image, mask: Array | None) -> tuple[Image, Array]:
    """Return the image shrunk and denoised, and the pixels that are clear of its border and of `mask`."""
    image = cv2.GaussianBlur(images.shrink(image, _WORK_SIZE_PX), (3, 3), 0.7)
    valid = np.zeros(image.shape[:2], np.uint8)
    valid[_BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX] = 255
    if mask is not None:
        masked = cv2.resize(mask.view(np.uint8), image.shape[1::-1], interpolation=cv2.INTER_NEAREST)
        valid[cv2.dilate(masked, KERNEL_3X3, iterations=6) > 0] = 0
    return image, valid


def _remove_background(frames: tuple[Image, Image], masks: tuple[Array, Array | None]) -> tuple[Image, Image]:
    """Return two frames in grey, blended with their foreground `masks` if both are known.

    The texture of the background would otherwise hold the optical flow of a small object near zero.
    """
    first, second = (cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY) for frame in frames)
    if masks[1] is None:
        return first, second
    first_mask, second_mask = (cv2.blur(mask, (3, 3)) for mask in (masks[0], masks[1]))
    return cv2.addWeighted(first, 0.3, first_mask, 0.7, 0), cv2.addWeighted(second, 0.3, second_mask, 0.7, 0)


def _label_components(pixels: Array) -> tuple[Array, Array, Array]:
    """Return the label image, boxes and areas of the components of `pixels`, bridging gaps of up to 4 px."""
    padding_px = 2
    padded = cv2.dilate(pixels, KERNEL_3X3, iterations=padding_px)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(padded)
    boxes = np.maximum(statistics[1:, :4] + np.array([1, 1, -2, -2]) * padding_px, [0, 0, 1, 1])
    return labels, boxes.astype(float), _count_pixels(labels, pixels, len(boxes))


def _count_pixels(labels: Array, pixels: Array, count: int) -> Array:
    """Return how many of the set `pixels` each of `count` components holds."""
    return np.bincount(labels.ravel()[np.flatnonzero(pixels)], minlength=count + 1)[1:]


def _get_weighted_median(values: Array, weights: Array) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf")) if len(values) else 0.0


def _segment_moving(moving: Array) -> tuple[Array, Array]:
    """Return the boxes and areas of the moving components. A crowd is cut into tiles of the typical size."""
    _, boxes, areas_px = _label_components(moving)
    tile_px = max(
        _get_weighted_median(
            boxes[:, 2:].max(axis=1), np.sqrt(areas_px) * (areas_px > _MIN_SALIENCE * areas_px.max(initial=0))
        ),
        _MIN_TILE_PX,
    )
    grids = np.maximum(np.rint(boxes[:, 2:] / tile_px), 1).astype(int)
    is_whole = grids.prod(axis=1) == 1
    tiles = np.column_stack([boxes, areas_px])[is_whole].tolist()
    for (x, y, width, height), grid in zip(boxes[~is_whole], grids[~is_whole], strict=True):
        width, height = width / grid[0], height / grid[1]
        for column, row in np.ndindex(*grid):
            tile = x + column * width, y + row * height, width, height
            area_px = cv2.countNonZero(moving[get_slices(tile, 0, *moving.shape[::-1])])
            if area_px > _MIN_TILE_FILL * width * height:
                tiles.append([*tile, area_px])
    largest = np.reshape(sorted(tiles, key=lambda tile: -tile[4])[:_MAX_BLOB_COUNT], (-1, 5))
    return largest[:, :4], largest[:, 4]


def _sample_points(pixels: Array, box: tuple[float, float, float, float]) -> Array:
    """Return `_MAX_FLOW_POINTS` (x, y) indices, spread evenly over the set pixels within `box`."""
    area = get_slices(box, 0, *pixels.shape[::-1])
    rows, columns = np.nonzero(pixels[area])
    chosen = ((np.arange(_MAX_FLOW_POINTS) + 0.5) * len(rows) / _MAX_FLOW_POINTS).astype(int)
    return np.column_stack([columns[chosen] + area[1].start, rows[chosen] + area[0].start])


def _compute_edge_energy(image: Image) -> float:
    return float(cv2.norm(cv2.morphologyEx(image, cv2.MORPH_GRADIENT, KERNEL_3X3), cv2.NORM_L2))
