"""A generated harbour in which boats arrive, drift or cross, and leave. Lengths are in scene pixels."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from activesearch.geometry import Array, Image, Lens, Pose
from activesearch_sim.scenes.clutter import Clutter
from activesearch_sim.scenes.drawing import DIAMOND_OUTLINE, Colour, draw_polygons
from activesearch_sim.scenes.ground_truth import GroundTruth, TargetBoxes
from activesearch_sim.scenes.rendering import Still, transform_boxes

WIDTH, HEIGHT, HFOV, DAY_S = 3200, 1800, 60.0, 86_400.0

_SHORELINE_Y = 700
# Outlines, as fractions of an object's box.
_HULL_OUTLINE = np.array([[0, 0.45], [1, 0.45], [0.85, 1], [0.1, 1]])
_CABIN_OUTLINE = np.array([[0.3, 0], [0.6, 0], [0.7, 0.45], [0.25, 0.45]])
_CABIN_COLOUR, _GLINT_COLOUR = (225, 225, 220), (215, 205, 195)
_MEDIAN_STAY_S = 1800
_GLINT_COUNT = 12
_BOAT_LENGTH_M, _KNOT_M_PER_S = 8.0, 0.5144
_CROSSING_SPEED_RANGE_KNOTS = 3, 12
_CROSSING_LENGTH_RANGE = 15, 50
"""In the farthest and in the nearest lane."""


@dataclass(frozen=True)
class MovingObject:
    """A boat or a piece of flotsam that moves at a constant velocity."""

    label: str
    arrival_s: float
    departure_s: float
    start: tuple[float, float]
    """The top-left corner of its box at `arrival_s`."""
    velocity: tuple[float, float]
    """In scene pixels per second."""
    length: float
    colour: Colour


def generate_traffic(seconds: float, per_hour: float = 6.0, seed: int = 0) -> list[MovingObject]:
    """Return the objects that arrive within `seconds`: `per_hour` boats per hour, and half as much flotsam.

    They are 2 to 12 px long in a 640 px wide frame, of any colour, and stay from minutes to hours (median 30
    minutes). Half of them drift, by up to one length per 20 s.
    """
    rng, objects = np.random.default_rng(seed), []
    min_position, max_position = np.array([100, _SHORELINE_Y + 100]), np.array([WIDTH - 160, HEIGHT - 120])
    for arrival_s in np.sort(rng.uniform(0, seconds, rng.poisson(1.5 * per_hour * seconds / 3600))).tolist():
        stay_s = rng.lognormal(math.log(_MEDIAN_STAY_S), 0.8)
        length = math.exp(rng.uniform(math.log(10), math.log(60)))
        start = rng.uniform(min_position, max_position)
        heading = rng.uniform(0, 2 * math.pi)
        speed = (rng.random() < 0.5) * rng.uniform(0, length / 20)
        displacement = speed * stay_s * np.array([math.cos(heading), math.sin(heading) / 3])
        end = np.clip(start + displacement, min_position, max_position)
        objects.append(
            MovingObject(
                label="boat" if rng.random() < 2 / 3 else "flotsam",
                arrival_s=arrival_s,
                departure_s=arrival_s + stay_s,
                start=tuple(start.tolist()),
                velocity=tuple(((end - start) / stay_s).tolist()),
                length=length,
                colour=tuple(rng.uniform(0, 255, 3).tolist()),
            )
        )
    return objects


def generate_crossing_traffic(seconds: float, per_hour: float = 6.0, seed: int = 0) -> list[MovingObject]:
    """Return boats that cross the whole scene, in either direction, at 3 to 12 knots.

    Each stands for a boat of 8 m, so it covers 0.2 to 0.8 of its length per second. Lower lanes are nearer,
    so their boats are larger and faster.
    """
    rng, boats = np.random.default_rng([seed, 1]), []
    lane_range = _SHORELINE_Y + 100, HEIGHT - 120
    for arrival_s in np.sort(rng.uniform(0, seconds, rng.poisson(per_hour * seconds / 3600))).tolist():
        start_y = rng.uniform(*lane_range)
        end_y = float(np.clip(start_y + rng.normal(0, 60), *lane_range))
        length = float(np.interp(start_y, lane_range, _CROSSING_LENGTH_RANGE)) * rng.uniform(0.8, 1.2)
        speed_m_per_s = rng.uniform(*_CROSSING_SPEED_RANGE_KNOTS) * _KNOT_M_PER_S
        crossing_s = WIDTH / (speed_m_per_s * length / _BOAT_LENGTH_M)
        start_x, end_x = (0, WIDTH) if rng.random() < 0.5 else (WIDTH, 0)
        boats.append(
            MovingObject(
                label="boat",
                arrival_s=arrival_s,
                departure_s=arrival_s + crossing_s,
                start=(start_x - length / 2, start_y),
                velocity=((end_x - start_x) / crossing_s, (end_y - start_y) / crossing_s),
                length=length,
                colour=tuple(rng.uniform(0, 255, 3).tolist()),
            )
        )
    return boats


class Harbour(Still):
    """The scene.

    `with_disturbances` adds swaying objects and glints. `with_clutter` adds waves, whitecaps and swaying
    trees. Either one also adds cloud shadows and a day-night cycle.
    """

    def __init__(
        self,
        objects: list[MovingObject],
        with_disturbances: bool = False,
        seed: int = 0,
        with_clutter: bool = False,
    ) -> None:
        super().__init__(_generate_background(np.random.default_rng(seed)), HFOV)
        self.objects, self._with_disturbances = objects, with_disturbances
        self._clutter = Clutter(WIDTH, HEIGHT, _SHORELINE_Y, seed) if with_clutter else None
        self._presence_intervals = np.array([(item.arrival_s, item.departure_s) for item in objects]).reshape(
            -1, 2
        )
        self._sensor_noise: Array | None = None

    def get_present_objects(self, time: float) -> tuple[list[int], Array]:
        """Return the indices and the boxes of the objects that are present at `time`."""
        arrivals_s, departures_s = self._presence_intervals.T
        indices = np.flatnonzero((arrivals_s <= time) & (time < departures_s)).tolist()
        boxes = []
        for index in indices:
            item = self.objects[index]
            elapsed_s = time - item.arrival_s
            sway = 0.3 * item.length if self._with_disturbances else 0.0
            x = item.start[0] + item.velocity[0] * elapsed_s + sway * math.sin(time / 1.3 + index)
            y = item.start[1] + item.velocity[1] * elapsed_s + sway / 3 * math.sin(time / 0.9 + index)
            boxes.append((x, y, item.length, item.length / 2))
        return indices, np.array(boxes).reshape(-1, 4)

    def get_ground_truth(self, time: float) -> GroundTruth:
        indices, boxes = self.get_present_objects(time)
        return GroundTruth(self, boxes, [self.objects[index].label for index in indices])

    def render(self, lens: Lens, pose: Pose, time: float = 0.0) -> Image:
        frame, rng = super().render(lens, pose), np.random.default_rng(int(time * 1000))
        indices, boxes = self.get_present_objects(time)
        scene_to_frame = np.linalg.inv(self.compute_homography(lens, pose))
        if self._clutter:
            self._clutter.draw(frame, scene_to_frame, time)
        for index, box in zip(indices, transform_boxes(boxes, scene_to_frame), strict=True):
            item = self.objects[index]
            if item.label == "boat":
                draw_polygons(frame, box, [(_HULL_OUTLINE, item.colour), (_CABIN_OUTLINE, _CABIN_COLOUR)])
            else:
                draw_polygons(frame, box, [(DIAMOND_OUTLINE, item.colour)])
        if self._with_disturbances:
            glint_boxes = rng.uniform([0, _SHORELINE_Y, 4, 2], [WIDTH, HEIGHT, 12, 4], (_GLINT_COUNT, 4))
            for box in transform_boxes(glint_boxes, scene_to_frame):
                draw_polygons(frame, box, [(DIAMOND_OUTLINE, _GLINT_COLOUR)])
        if self._with_disturbances or self._clutter:
            frame = cv2.multiply(frame, _compute_illumination(lens, pose, time), scale=1 / 255)
        return self._add_sensor_noise(frame, rng)

    def _add_sensor_noise(self, frame: Image, rng: np.random.Generator) -> Image:
        """Add a random window of a cached noise image, which is faster than generating noise per frame."""
        height, width = frame.shape[:2]
        if self._sensor_noise is None or self._sensor_noise.shape[1] != width:
            noise = np.random.default_rng(0).normal(0, 2, (2 * height, width, 3))
            self._sensor_noise = noise.round().astype(np.int8)
        top = rng.integers(height)
        return cv2.add(frame, self._sensor_noise[top : top + height], dtype=cv2.CV_8U)


def _compute_illumination(lens: Lens, pose: Pose, time: float) -> Image:
    """Return the gain of each frame pixel from daylight and cloud shadows, where 255 is 1."""
    xs, ys = (np.arange(16) + 0.5) * lens.width / 16, (np.arange(9) + 0.5) * lens.height / 9
    pan, tilt = lens.to_directions(pose, xs, ys[:, None])
    daylight = 0.65 + 0.35 * math.cos(2 * math.pi * time / DAY_S)
    clouds = 0.85 + 0.15 * np.sin(pan / 7 + time / 40) * np.cos(tilt / 5 - time / 95)
    gains = cv2.cvtColor((255 * daylight * clouds).astype(np.uint8), cv2.COLOR_GRAY2BGR)
    return cv2.resize(gains, (lens.width, lens.height))


class BoatTracks:
    """The `TargetTracks` of a harbour's boats. An id is an index into `scene.objects`."""

    label = "boat"

    def __init__(self, scene: Harbour) -> None:
        self.scene = scene
        self._is_boat = np.array([item.label == self.label for item in scene.objects], bool)

    def get_boxes(self, time: float) -> TargetBoxes:
        indices, boxes = self.scene.get_present_objects(time)
        is_boat = self._is_boat[indices]
        return TargetBoxes(np.array(indices, int)[is_boat], boxes[is_boat], np.ones(is_boat.sum(), bool))

    def compute_intervals(self, min_size_px: float, duration_s: float) -> dict[int, tuple[float, float]]:
        return {
            index: (item.arrival_s, min(item.departure_s, duration_s))
            for index, item in enumerate(self.scene.objects)
            if self._is_boat[index] and item.length >= min_size_px and item.arrival_s < duration_s
        }


def _generate_background(rng: np.random.Generator) -> Image:
    """Return an image of sky, a wooded hill with houses, and rippled water with buoys."""

    def generate_texture(column_count: int, row_count: int, amplitude: float) -> Array:
        noise = rng.normal(0, amplitude, (row_count, column_count)).astype(np.float32)
        return cv2.resize(noise, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)

    ys = np.arange(HEIGHT)[:, None]
    ridge_ys = 420 + cv2.resize(rng.normal(0, 50, (1, 12)), (WIDTH, 1), interpolation=cv2.INTER_CUBIC)
    region_indices = (ys > ridge_ys).astype(np.uint8) + (ys > _SHORELINE_Y)  # 0: sky, 1: hill, 2: water
    textures = (
        generate_texture(10, 12, 8),
        generate_texture(260, 160, 13),
        generate_texture(130, 420, 5) + generate_texture(9, 14, 6),
    )
    colours = np.array([(225, 200, 170), (62, 98, 72), (128, 100, 62)], np.float32)
    image = np.clip(colours[region_indices] + np.choose(region_indices, textures)[..., None], 0, 255).astype(
        np.uint8
    )
    houses = rng.integers([0, 520, 14], [WIDTH, _SHORELINE_Y - 10, 60], (260, 3))
    for x, y, width in houses.tolist():
        cv2.rectangle(
            image, (x, y - width // 2), (x + width, y), rng.uniform(150, 240, 3).tolist(), cv2.FILLED
        )
        cv2.rectangle(image, (x, y - 3 * width // 4), (x + width, y - width // 2), (55, 70, 140), cv2.FILLED)
    buoys = rng.integers([0, _SHORELINE_Y, 3], [WIDTH, HEIGHT, 12], (40, 3))
    for x, y, radius in buoys.tolist():
        cv2.circle(image, (x, y), radius, rng.uniform(0, 255, 3).tolist(), cv2.FILLED, cv2.LINE_AA)
    return np.asarray(image)
