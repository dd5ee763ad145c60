"""The definition and the scoring of a benchmark task."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from activesearch.geometry import Array, Pose, Rig
from activesearch_sim.baselines.guard_tours import TOUR_BUILDERS
from activesearch_sim.ideal_camera import build_rig
from activesearch_sim.labels import AnnotatedImage
from activesearch_sim.oracle import MIN_PX
from activesearch_sim.scenes.ground_truth import GroundTruth
from activesearch_sim.scenes.rendering import PinholeGeometry

TASK_TIMEOUT_S = 400.0
"""A target that is not detected by this time is scored as if it were detected at it."""
MIN_WARM_DURATION_S = 60.0
"""The minimum duration of a task under `--warm`."""
ANONYMOUS_LABEL = "target"
TOUR_START_COUNT = 10
"""A tour's times are averaged over this many starting points."""


@dataclass(frozen=True)
class BenchmarkConfig:
    """The parameters of the camera and the oracle. The defaults define the standard benchmark."""

    hfov: float = 60.0
    sensor_width: int = 640
    max_zoom: float = 10.0
    timing: str = "typical"
    aim_error: float = 0.0
    miss_probability: float = 0.0
    false_alarm_probability: float = 0.0
    has_delayed_results: bool = True
    """Whether each result is applied only after the next view has been selected, as in the daemon."""
    seed: int = 0
    is_unnamed: bool = False
    """Whether the search receives `ANONYMOUS_LABEL` instead of the name of the label."""

    def get_search_label(self, label: str) -> str:
        """Return the name under which the search knows `label`."""
        return ANONYMOUS_LABEL if self.is_unnamed else label

    def build_rig(self, annotations: AnnotatedImage) -> Rig:
        """Return a rig whose wide view is the whole annotated image."""
        geometry = PinholeGeometry(annotations.width, annotations.height, self.hfov)
        return build_rig(geometry, self.sensor_width, self.max_zoom, self.timing, self.aim_error)


class TaskScore(NamedTuple):
    """The mean time to a target, the time to 90% of the targets, and the fraction detected."""

    mean_s: float
    t90_s: float
    recall: float

    @classmethod
    def from_times(cls, times_s: Array) -> TaskScore:
        """Score detection times shaped (targets,), or average the runs of an array shaped (runs, targets)."""
        times_s = np.sort(np.atleast_2d(times_s), axis=1)
        t90_s = times_s[:, math.ceil(0.9 * times_s.shape[1]) - 1]
        return cls(float(times_s.mean()), float(t90_s.mean()), float((times_s < TASK_TIMEOUT_S).mean()))


@dataclass(frozen=True)
class Task:
    """A search for one label in one image."""

    annotations: AnnotatedImage
    label: str
    config: BenchmarkConfig

    @cached_property
    def rig(self) -> Rig:
        return self.config.build_rig(self.annotations)

    @cached_property
    def ground_truth(self) -> GroundTruth:
        return GroundTruth.from_annotations(self.annotations, self.config.hfov)

    @cached_property
    def _sizes_px(self) -> Array:
        """The longer side of each ground-truth box, in pixels of the wide frame."""
        longer_sides = self.ground_truth.boxes[:, 2:].max(axis=1)
        return np.asarray(longer_sides * self.config.sensor_width / self.annotations.width)

    @cached_property
    def scored_indices(self) -> Array:
        """The indices of the boxes of `label` that are detectable at `max_zoom` but not at zoom 1."""
        has_label = np.array([label == self.label for label in self.ground_truth.labels], bool)
        is_detectable = self._sizes_px >= MIN_PX / self.config.max_zoom
        return np.flatnonzero(has_label & is_detectable & (self._sizes_px < MIN_PX))

    @cached_property
    def targets(self) -> Array:
        """The pan, tilt and size in wide-frame pixels of each scored target, shaped (3, targets)."""
        boxes = self.ground_truth.boxes[self.scored_indices]
        directions = self.ground_truth.scene.to_directions(*(boxes[:, :2] + boxes[:, 2:] / 2).T)
        return np.stack([*directions, self._sizes_px[self.scored_indices]])

    def compute_tour_times(self, tour_name: str) -> Array:
        """Return a tour's detection times under the task's noise, shaped (starting points, targets)."""
        rng = np.random.default_rng(self.config.seed)
        start_fractions = np.arange(TOUR_START_COUNT) / TOUR_START_COUNT
        tours = (TOUR_BUILDERS[tour_name](self.rig.lens, fraction) for fraction in start_fractions)
        return np.array([self._simulate_tour(tour.views, rng) for tour in tours])

    def _simulate_tour(self, views: Sequence[Pose], rng: np.random.Generator) -> Array:
        """Return the time at which cycling through `views` first detects each scored target."""
        max_look_count = math.ceil(TASK_TIMEOUT_S / self.rig.timing.dwell_s)
        path = np.resize(views, (max_look_count, 3))
        look_times_s = self.rig.compute_look_time(np.vstack([Pose(), path[:-1]]).T, path.T).cumsum()
        path[:, :2] += rng.normal(0, self.rig.aim_error, (len(path), 2))
        poses = Pose(*path.T[..., None])
        pans, tilts, sizes_px = self.targets
        is_detected = self.rig.lens.contains_direction(poses, pans, tilts)
        is_detected &= sizes_px * poses.zoom >= MIN_PX - 1e-9
        is_detected &= rng.random(is_detected.shape) >= self.config.miss_probability
        first_times_s = look_times_s[is_detected.argmax(axis=0)].clip(max=TASK_TIMEOUT_S)
        return np.where(is_detected.any(axis=0), first_times_s, TASK_TIMEOUT_S)


def build_tasks(annotations: AnnotatedImage, config: BenchmarkConfig) -> list[Task]:
    """Return a task for each label that has at least one scored target."""
    tasks = (Task(annotations, label, config) for label in dict.fromkeys(annotations.labels))
    return [task for task in tasks if len(task.scored_indices)]
