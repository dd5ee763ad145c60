"""Recognizers that report ground truth without reading the image."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from activesearch.errors import InputError
from activesearch.geometry import Array, Lens
from activesearch.recognize.protocol import Hit, Look, Needs
from activesearch_sim.ideal_camera import CaptureTruth, IdealCamera
from activesearch_sim.labels import load_image_annotations
from activesearch_sim.scenes.ground_truth import GroundTruth, GroundTruthSource
from activesearch_sim.scenes.rendering import transform_boxes

MIN_PX = 32.0


class GroundTruthOracle:
    """Reports each target whose centre is in the frame and whose size is at least `min_px`.

    The size is the box's longer side in the wide frame, times the zoom. With a `camera`, it uses the true
    pose and time of the frame instead of the commanded pose. `miss` is the probability of omitting a target,
    and `false_alarm` the probability per look of adding a false one. `jitter` is the standard deviation of a
    box's centre and sides, as a fraction of those sides. The keyword parameters are user options.
    """

    def __init__(
        self,
        ground_truth: GroundTruthSource,
        labels: Sequence[str],
        camera: IdealCamera | None = None,
        *,
        min_px: float = MIN_PX,
        miss: float = 0.0,
        false_alarm: float = 0.0,
        seed: int = 0,
        jitter: float = 0.0,
    ) -> None:
        for name, probability in {"miss": miss, "false_alarm": false_alarm}.items():
            if not 0 <= probability <= 1:
                raise InputError(
                    f"the oracle's {name} is {probability:g}; expected a probability from 0 to 1"
                )
        if not 0 <= jitter <= 1:
            raise InputError(f"the oracle's jitter is {jitter:g}; expected a fraction from 0 to 1")
        if not min_px > 0:
            raise InputError(f"the oracle's min_px is {min_px:g}; expected a number above 0")
        self.needs = Needs(tuple(labels), min_px, whole=False)
        self.reported_indices: list[int] = []
        """The indices of the ground-truth boxes in the latest result."""
        self._ground_truth, self._camera, self._seed = ground_truth, camera, seed
        self._miss_probability, self._false_alarm_probability = miss, false_alarm
        self._jitter = jitter

    def recognize(self, look: Look) -> list[Hit]:
        pose, time = self._camera.get_capture_truth(look) if self._camera else CaptureTruth(look.pose, 0.0)
        truth = (
            self._ground_truth if isinstance(self._ground_truth, GroundTruth) else self._ground_truth(time)
        )
        height, width = look.image.shape[:2]
        lens = Lens(width, height, look.hfov)  # `look.hfov` already includes the zoom.
        scene_to_frame = np.linalg.inv(truth.scene.compute_homography(lens, pose._replace(zoom=1.0)))
        boxes = transform_boxes(truth.boxes, scene_to_frame)
        centres = boxes[:, :2] + boxes[:, 2:] / 2
        sizes_px = truth.boxes[:, 2:].max(1) * lens.get_focal_length() / truth.scene.focal
        is_in_frame = ((centres >= 0) & (centres <= (width, height))).all(1) & np.isfinite(boxes).all(1)
        rng = np.random.default_rng([self._seed, look.id])
        is_missed = rng.random(len(boxes)) < self._miss_probability
        is_detected = is_in_frame & (sizes_px >= self.needs.min_px - 1e-9) & ~is_missed
        if self._jitter:
            boxes = self._add_jitter(boxes, rng)
        self.reported_indices = [
            index
            for index in np.flatnonzero(is_detected).tolist()
            if truth.labels[index] in self.needs.labels
        ]
        hits = [
            Hit(truth.labels[index], 1.0, tuple(boxes[index].tolist())) for index in self.reported_indices
        ]
        if rng.random() < self._false_alarm_probability:
            hits.append(self._generate_false_alarm(rng, width, height))
        return hits

    def _add_jitter(self, boxes: Array, rng: np.random.Generator) -> Array:
        errors = rng.normal(0, self._jitter, boxes.shape)
        centres = boxes[:, :2] + boxes[:, 2:] * (0.5 + errors[:, :2])
        sizes = boxes[:, 2:] * np.exp(errors[:, 2:])
        return np.hstack([centres - sizes / 2, sizes])

    def _generate_false_alarm(self, rng: np.random.Generator, frame_width: int, frame_height: int) -> Hit:
        side_px = self.needs.min_px * rng.uniform(1, 2)
        x, y = (rng.random(2) * (frame_width - side_px, frame_height - side_px)).tolist()
        return Hit(str(rng.choice(self.needs.labels)), 1.0, (x, y, side_px, side_px))


class Oracle(GroundTruthOracle):
    """The `oracle` recognizer, which reports the COCO or YOLO `labels` of the simulated camera's `image`."""

    def __init__(
        self,
        labels: Path,
        image: Path,
        hfov: float = 60.0,
        min_px: float = MIN_PX,
        miss: float = 0.0,
        false_alarm: float = 0.0,
        seed: int = 0,
        jitter: float = 0.0,
    ) -> None:
        annotations = load_image_annotations(labels, image)
        ground_truth = GroundTruth.from_annotations(annotations, hfov)
        super().__init__(
            ground_truth,
            annotations.categories,
            min_px=min_px,
            miss=miss,
            false_alarm=false_alarm,
            seed=seed,
            jitter=jitter,
        )
