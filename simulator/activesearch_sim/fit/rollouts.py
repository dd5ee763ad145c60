"""Records searches for kernel fitting. Features are precomputed and the oracle reads no pixels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from activesearch.geometry import Array, Image, Lens, Pose
from activesearch.perceive.extractor import FeatureMaps
from activesearch.planning.belief_policy import SHARED_BELIEF_KEY, BeliefPolicy
from activesearch.search.kernel import Kernel
from activesearch.tracking.observations import FrameObservations
from activesearch_sim.bench.datasets import DatasetItem
from activesearch_sim.bench.runner import build_search_spec, run_task
from activesearch_sim.bench.tasks import Task
from activesearch_sim.scenes.rendering import PinholeGeometry

BACKGROUND_SAMPLE_COUNT = 800
"""The number of (cell, size) samples that approximate the integral of the rate."""
ROLLOUT_DURATION_S = 40.0
_IMPORTANCE_EXPONENT = 0.7
"""Background samples are drawn in proportion to this power of the prior."""


@dataclass(frozen=True)
class PrecomputedExtractor:
    """An extractor that returns `feature_maps` for any image."""

    feature_maps: FeatureMaps
    length_scales: Array
    kernel: Kernel

    def extract_features(self, image: Image) -> FeatureMaps:
        return self.feature_maps


class BlankScene(PinholeGeometry):
    """A scene with the geometry of a task's image, which renders black frames."""

    def __init__(self, task: Task) -> None:
        super().__init__(task.annotations.width, task.annotations.height, task.config.hfov)

    def render(self, lens: Lens, pose: Pose, time: float = 0.0) -> Image:
        return np.zeros((lens.height, lens.width, 3), np.uint8)


@dataclass(frozen=True)
class Rollout:
    """The evidence of one search after each look, and the targets that were still undetected."""

    camera: str
    cell_deg: float
    evidence: Array
    """Its features, like those of `query_points`, are in units of standard deviations."""
    pseudo_labels: Array
    evidence_counts: Array
    """Per look, the number of leading rows of `evidence` that were available."""
    query_points: Array
    """The targets, followed by background samples. The field `expected` is each row's weighted prior."""
    undetected_probability: Array
    """Shaped (looks, query points)."""
    is_undetected: Array
    """Shaped (looks, targets)."""


class _Snapshot(NamedTuple):
    time: float
    evidence_count: int
    undetected_probability: Array


class _RecordingPolicy(BeliefPolicy):
    """Stores a snapshot after each look."""

    def __init__(self, item: DatasetItem, task: Task, extractor: PrecomputedExtractor) -> None:
        super().__init__(build_search_spec(task.config, item, task.label), extractor)
        self.snapshots: list[_Snapshot] = []

    def apply_observations(self, frame_observations: FrameObservations) -> None:
        super().apply_observations(frame_observations)
        undetected = self.grid.to_cells(self.coverage.undetected_probability).reshape(
            self.feature_grid.prior.shape
        )
        evidence_count = len(self.beliefs[SHARED_BELIEF_KEY].evidence)
        self.snapshots.append(_Snapshot(frame_observations.frame.time, evidence_count, undetected))


async def record_rollout(item: DatasetItem, task: Task, extractor: PrecomputedExtractor) -> Rollout:
    """Run `task` for at most `ROLLOUT_DURATION_S`, then combine the snapshots with the ground truth."""
    policy = _RecordingPolicy(item, task, extractor)
    result = await run_task(item, task, BlankScene(task), policy, 0, max_duration_s=ROLLOUT_DURATION_S)
    times, evidence_counts, undetected_probability = map(np.array, zip(*policy.snapshots, strict=True))
    belief = policy.beliefs[SHARED_BELIEF_KEY]
    candidates = belief.candidates

    probabilities = (candidates.prior**_IMPORTANCE_EXPONENT * undetected_probability[0]).ravel().astype(float)
    probabilities /= probabilities.sum()
    quantiles = np.sort(np.random.default_rng(0).random(BACKGROUND_SAMPLE_COUNT)) * (1 - 1e-9)
    background_indices = np.searchsorted(probabilities.cumsum(), quantiles)
    target_indices = [
        (policy.coverage.get_size_index(size_px), policy.grid.find_cell(pan, tilt) or 0)
        for pan, tilt, size_px in task.targets.T
    ]
    size_indices, cell_indices = np.hstack(
        [np.transpose(target_indices), np.unravel_index(background_indices, candidates.prior.shape)]
    )
    query_points = candidates.create_empty_evidence(cell_indices, size_indices)
    query_points["expected"] = candidates.prior[size_indices, cell_indices]
    query_points["expected"][len(target_indices) :] /= (
        probabilities[background_indices] * BACKGROUND_SAMPLE_COUNT
    )
    evidence = belief.evidence.copy()
    for rows in query_points, evidence:
        rows["features"] /= candidates.standard_deviation

    is_undetected = result.detection_times_s > (times - times[0] + 1e-6)[:, None]
    # Evidence that exceeds its capacity is pruned, after which its rows are no longer in look order.
    is_in_look_order = (np.diff(evidence_counts, prepend=0) >= 0).all()
    is_usable = is_undetected.any(axis=1) & (evidence_counts > 0) & is_in_look_order
    return Rollout(
        camera=item.camera,
        cell_deg=policy.grid.cell_deg,
        evidence=evidence,
        pseudo_labels=belief.pseudo_labels,
        evidence_counts=evidence_counts[is_usable],
        query_points=query_points,
        undetected_probability=undetected_probability[:, size_indices, cell_indices][is_usable],
        is_undetected=is_undetected[is_usable],
    )
