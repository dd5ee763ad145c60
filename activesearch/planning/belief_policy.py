"""The default policy: extract features from each wide frame, keep a belief per label, and plan on them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from activesearch import images, plugins
from activesearch.camera.protocol import Frame
from activesearch.geometry import AngularBox, Array, Image, Pose, Rig, compute_separation
from activesearch.perceive.exemplars import extract_exemplar_features
from activesearch.perceive.extractor import Extractor
from activesearch.perceive.label_classes import get_label_class, select_class_priors
from activesearch.planning.belief import Belief
from activesearch.planning.cell_candidates import CellCandidates
from activesearch.planning.coverage_map import COVERED_THRESHOLD, CoverageMap, DetectableSizeRange
from activesearch.planning.feature_grid import UNIFORM_PRIOR_FRACTION, FeatureGrid
from activesearch.planning.grid import Grid
from activesearch.planning.location_prior import apply_location_prior
from activesearch.planning.policy import Plan, PriorityMap
from activesearch.planning.settings import SearchSettings
from activesearch.planning.site_memory import SiteMemory
from activesearch.planning.view_planner import ViewPlanner
from activesearch.recognize.protocol import Needs
from activesearch.tracking.observations import FrameObservations, Observation

type _CoverageIndex = tuple[int, int, int]
"""A size index, and the row and column of a subcell."""

PRIOR_TARGET_COUNT = 8.0
"""The number of targets that the prior expects per wide view."""
SHARED_BELIEF_KEY = ""
"""The key of the belief for all labels that have no belief of their own."""
_MAX_LABEL_BELIEFS = 3
_MAX_COVARIANCE_ENTRIES = 6_000_000
"""The limit on cells × evidence rows × beliefs. Each entry takes 8 bytes."""
_MIN_EVIDENCE_CAPACITY, _MAX_EVIDENCE_CAPACITY = 48, 256

_PRIOR_RECALL, _MIN_RECALL = 0.99, 0.6
_PRIOR_RECALL_COUNT = 20.0
"""The weight of `_PRIOR_RECALL`, in observations."""
_MAX_RECALL_COUNT = 500.0
"""The recall counts are scaled down to this total, so that old observations decay."""

_FOLLOW_UP_ZOOM_STEPS = 2
"""A weak detection is examined again at a zoom this many steps higher."""
_MAX_EXCESS_SIZE_STEPS = 4
"""A weak detection more than this many size steps larger than the follow-up requires gets no follow-up."""
_MIN_FOLLOW_UP_ZOOM_RATIO = 1.1
_ZOOM_TOLERANCE_RATIO = 0.99
_FOLLOW_UP_WEIGHT = 3.0
"""Multiplies a weak detection's score in planning, since its follow-up also informs similar candidates."""
_FEEDBACK_WEIGHT = 3.0
"""The weight of an operator's feedback, in detections."""


@dataclass(frozen=True)
class SearchSpec:
    """The inputs of a policy: the camera, the wide views, the recognizer's needs and the target labels."""

    rig: Rig
    views: Sequence[Pose]
    needs: Needs
    labels: Iterable[str]


def create_extractor(settings: SearchSettings) -> Extractor:
    """Build the extractor `settings.extractor_name`, passing it `settings.fitted` if that is set."""
    arguments = [] if settings.fitted is None else [settings.fitted]
    extractor: Extractor = plugins.load("features", settings.extractor_name)(*arguments)
    return extractor


class BeliefPolicy:
    """A `Policy` that searches by VSLE.

    `exemplar_images` are example images of the target. `memory` is updated in place and outlives the policy.
    """

    def __init__(
        self,
        spec: SearchSpec,
        extractor: Extractor,
        exemplar_images: Sequence[Image] = (),
        memory: SiteMemory | None = None,
    ) -> None:
        self.rig, self._labels, self._extractor = spec.rig, set(spec.labels), extractor
        self.memory = memory or SiteMemory()
        self.grid = Grid(self.rig.lens, spec.views)
        size_range = DetectableSizeRange(*spec.needs.compute_size_range(self.rig.lens), spec.needs.whole)
        self.coverage = CoverageMap(self.grid, self.rig, size_range)
        self.planner = ViewPlanner(self.coverage, self.rig)
        self.zone_weights = np.ones(self.grid.in_search_area.shape, np.float32)
        """The value of a target in each subcell: 0 in an ignored zone, above 1 in a preferred zone."""
        self.feature_grid = FeatureGrid(self.coverage, extractor.length_scales.shape[1])
        self.beliefs: dict[str, Belief] = {}
        """By label. A label uses the belief at `SHARED_BELIEF_KEY` until its first detection."""
        self._max_label_beliefs = min(len(self._labels) - 1, _MAX_LABEL_BELIEFS)
        cell_count = self.feature_grid.prior.shape[1]
        capacity = _MAX_COVARIANCE_ENTRIES // (cell_count * (self._max_label_beliefs + 1))
        self._evidence_capacity = min(max(capacity, _MIN_EVIDENCE_CAPACITY), _MAX_EVIDENCE_CAPACITY)
        self._exemplar_images = tuple(exemplar_images)
        self._exemplar_features = self.feature_grid.candidate_features.features[:0]
        self._follow_ups: dict[_CoverageIndex, float] = {}
        """The scores of the weak detections that await a look at a higher zoom."""
        self._recall_counts = np.array([_PRIOR_RECALL, 1 - _PRIOR_RECALL]) * _PRIOR_RECALL_COUNT
        """How often a visible track was detected again, and how often it was missed."""
        self._priority_map: PriorityMap | None = None

    @classmethod
    def from_settings(
        cls,
        spec: SearchSpec,
        settings: SearchSettings,
        memory: SiteMemory | None = None,
        extractor: Extractor | None = None,
    ) -> Self:
        exemplar_images = [images.read(path) for path in settings.like]
        return cls(spec, extractor or create_extractor(settings), exemplar_images, memory)

    @property
    def recall(self) -> float:
        """The recognizer's recall, estimated from how often existing tracks are detected again."""
        return max(float(self._recall_counts[0] / self._recall_counts.sum()), _MIN_RECALL)

    def process_wide_frame(self, frame: Frame) -> None:
        """Update the features of the sector of `frame`, reset its coverage, and decay the stored evidence."""
        grid, coverage = self.grid, self.coverage
        view_pans, view_tilts, _ = np.array(grid.views).T
        sector = int(compute_separation(frame.pose.pan, frame.pose.tilt, view_pans, view_tilts).argmin())
        feature_maps = select_class_priors(self._extractor.extract_features(frame.image), self._labels)
        feature_maps = self.memory.apply_novelty(grid.views[sector], frame.image, feature_maps)
        self.feature_grid.update_sector(sector, frame.pose, feature_maps)
        in_sector = grid.to_subcells(grid.sector == sector)
        np.copyto(coverage.undetected_probability, coverage.reachable, where=in_sector)
        if self._exemplar_images and not len(self._exemplar_features):
            sizes_px = np.exp(coverage.log_sizes)
            self._exemplar_features = extract_exemplar_features(
                self._extractor, self._exemplar_images, frame.image, sizes_px[-1], sizes_px[0]
            )
        self.memory.decay_weights(1 / len(grid.views))
        self._rebuild_beliefs()

    def _build_candidates(self, image_prior: Array) -> CellCandidates:
        log_sizes = self.coverage.log_sizes
        prior = apply_location_prior(image_prior, self.memory.detections, self.grid, log_sizes)
        return CellCandidates(
            self.feature_grid.candidate_features,
            PRIOR_TARGET_COUNT * prior,
            log_sizes,
            self.grid.cell_deg,
            self._extractor.length_scales,
            self._extractor.kernel,
        )

    def _select_candidates(self, label: str, shared_candidates: CellCandidates) -> CellCandidates:
        """Return candidates with the prior of the class of `label`, if that differs from the shared prior."""
        class_prior = self.feature_grid.class_priors.get(get_label_class(label) or "")
        return shared_candidates if class_prior is None else self._build_candidates(class_prior)

    def _rebuild_beliefs(self) -> None:
        """Build each belief from the current prior and features, the exemplars and the stored evidence."""
        memory, candidates = self.memory, self._build_candidates(self.feature_grid.prior)
        placeholder_indices = np.zeros(len(self._exemplar_features))
        exemplar_rows = candidates.create_empty_evidence(placeholder_indices, placeholder_indices)
        exemplar_rows["features"] = self._exemplar_features
        exemplar_rows["pan"] = np.nan
        exemplar_rows["found"] = 1
        # Rows with another feature count come from another extractor.
        memory.evidence = {
            key: rows for key, rows in memory.evidence.items() if rows.dtype == exemplar_rows.dtype
        }
        stored_labels = sorted(self._labels & set(memory.evidence))[: self._max_label_beliefs]
        self.beliefs = {}
        for key in [SHARED_BELIEF_KEY, *stored_labels]:
            evidence = np.concatenate([exemplar_rows, memory.evidence.get(key, exemplar_rows[:0])])
            self.beliefs[key] = Belief(
                self._select_candidates(key, candidates), evidence, self._evidence_capacity
            )

    def apply_observations(self, frame_observations: FrameObservations) -> None:
        """Update the recall estimate, the coverage and the beliefs with the result of one look."""
        self._update_recall(frame_observations)
        frame, undetected = frame_observations.frame, self.coverage.undetected_probability
        pose_error_deg = (
            frame.pose_error_bound if frame.registration_error is None else frame.registration_error
        )
        footprint = self.coverage.compute_footprint(frame.pose, pose_error_deg, self.recall)
        resolved = np.zeros_like(undetected)
        resolved[footprint.window] = footprint.detection_probability
        self._follow_ups = {
            index: score for index, score in self._follow_ups.items() if resolved[index] < COVERED_THRESHOLD
        }
        resolved[footprint.window] *= undetected[footprint.window]
        undetected[footprint.window] = footprint.compute_undetected_probability(undetected[footprint.window])
        self._update_beliefs(frame_observations, self.grid.to_cells(resolved).reshape(len(resolved), -1))

    def _update_recall(self, frame_observations: FrameObservations) -> None:
        redetected_count = sum(
            observation.is_confident and not observation.is_new
            for observation in frame_observations.observations
        )
        self._recall_counts += redetected_count, frame_observations.missed_count
        self._recall_counts *= min(1, _MAX_RECALL_COUNT / self._recall_counts.sum())

    def _update_beliefs(self, frame_observations: FrameObservations, resolved: Array) -> None:
        """Give each belief its new detections, and the fraction of each size and cell newly `resolved`."""
        zoom = frame_observations.frame.pose.zoom
        detections_by_key = defaultdict(list)
        for observation in frame_observations.observations:
            cell = self.grid.find_cell(observation.angular_box.pan, observation.angular_box.tilt)
            if cell is None or not observation.is_new:
                continue
            wide_size_px = observation.size_px / zoom
            if observation.is_confident:
                weight = 1.0
                self._create_label_belief(observation.label)
                self.memory.add_detection(observation.angular_box, wide_size_px)
            elif self._schedule_follow_up(observation, zoom):
                weight = observation.score
            else:
                continue
            size_index = self.coverage.get_size_index(wide_size_px)
            detections_by_key[self._get_belief_key(observation.label)].append((cell, size_index, weight))

        resolved_cells = np.flatnonzero(resolved.any(axis=0))
        for key, belief in self.beliefs.items():
            cells, sizes, weights = np.reshape(sorted(detections_by_key[key]), (-1, 3)).T
            belief.apply_look(
                resolved_cells, resolved[:, resolved_cells], cells.astype(int), sizes.astype(int), weights
            )
            self.memory.store_evidence(key, belief.evidence)

    def _create_label_belief(self, label: str) -> None:
        """Copy the shared belief for `label`, unless it has a belief or the limit on beliefs is reached."""
        if label not in self.beliefs and len(self.beliefs) <= self._max_label_beliefs:
            shared = self.beliefs[SHARED_BELIEF_KEY]
            candidates = self._select_candidates(label, shared.candidates)
            self.beliefs[label] = Belief(candidates, shared.evidence, self._evidence_capacity)

    def _schedule_follow_up(self, observation: Observation, zoom: float) -> bool:
        """Record a weak detection as a probable target of a size that needs a higher zoom.

        Return False if more zoom would not help, or if that follow-up is already done or scheduled.
        """
        coverage = self.coverage
        subcell = self.grid.find_subcell(observation.angular_box.pan, observation.angular_box.tilt)
        zoom_index = int(np.searchsorted(coverage.zooms, zoom * _ZOOM_TOLERANCE_RATIO))
        observed_size = coverage.get_size_index(observation.size_px / zoom)
        follow_up_size = min(max(zoom_index + _FOLLOW_UP_ZOOM_STEPS, observed_size), len(coverage.zooms) - 1)
        is_too_large = observed_size < follow_up_size - _MAX_EXCESS_SIZE_STEPS
        can_zoom_in = coverage.zooms[follow_up_size] > _MIN_FOLLOW_UP_ZOOM_RATIO * zoom
        if subcell is None or is_too_large or not can_zoom_in:
            return False
        index = follow_up_size, *subcell
        if coverage.undetected_probability[index] < COVERED_THRESHOLD or index in self._follow_ups:
            return False
        self._follow_ups[index] = observation.score
        return True

    def _get_belief_key(self, label: str) -> str:
        return label if label in self.beliefs else SHARED_BELIEF_KEY

    def apply_feedback(self, label: str, angular_box: AngularBox, is_target: bool) -> None:
        """Add an operator's verdict on the object at `angular_box`: a true target, or a false positive."""
        wide_size_px = math.radians(angular_box.size) * self.rig.lens.get_focal_length()
        if is_target:
            self.memory.add_detection(angular_box, wide_size_px)
        else:
            self.memory.remove_detections_near(angular_box)
        cell, key = self.grid.find_cell(angular_box.pan, angular_box.tilt), self._get_belief_key(label)
        if cell is None or key not in self.beliefs:
            return
        candidates, evidence = self.beliefs[key].candidates, self.beliefs[key].evidence.copy()
        feedback_row = candidates.create_empty_evidence([cell], [self.coverage.get_size_index(wide_size_px)])
        feedback_row["found" if is_target else "expected"] = _FEEDBACK_WEIGHT
        if not is_target:  # earlier detections of this object become negative evidence
            distances = compute_separation(
                evidence["pan"], evidence["tilt"], angular_box.pan, angular_box.tilt
            )
            is_near = distances < angular_box.size + self.grid.cell_deg
            evidence["expected"][is_near] += evidence["found"][is_near]
            evidence["found"][is_near] = 0
        evidence = np.concatenate([evidence, feedback_row])
        self.beliefs[key] = Belief(candidates, evidence, self._evidence_capacity)
        self.memory.store_evidence(key, self.beliefs[key].evidence)

    def plan_views(self, current_pose: Pose, pending: Sequence[Pose]) -> Plan:
        """Plan on the expected undetected targets, counting the looks at `pending` as already covered."""
        grid = self.grid
        rate = np.sum([belief.rate for belief in self.beliefs.values()], axis=0).reshape(-1, *grid.shape)
        rate += UNIFORM_PRIOR_FRACTION * rate.mean()
        undetected, follow_ups = self._predict_coverage(pending)
        is_covered = not follow_ups and bool(undetected.max() < COVERED_THRESHOLD)
        expected_targets = grid.to_subcells(rate / grid.subdivision**2)
        expected_targets *= undetected
        for index, score in follow_ups.items():
            expected_targets[index] += _FOLLOW_UP_WEIGHT * score
        expected_targets *= self.zone_weights
        targets_per_cell = grid.to_cells(expected_targets.sum(axis=0)) * grid.subdivision**2
        self._priority_map = PriorityMap(targets_per_cell, *grid.edges)
        route, gain = self.planner.plan_route(expected_targets, current_pose)
        return Plan(route, gain, is_covered)

    def _predict_coverage(self, pending: Sequence[Pose]) -> tuple[Array, dict[_CoverageIndex, float]]:
        """Return the undetected probability and the follow-ups that remain after the looks at `pending`."""
        undetected = self.coverage.undetected_probability * (self.zone_weights > 0)
        for pose in pending:
            footprint = self.coverage.compute_footprint(pose, 2 * self.rig.aim_error, self.recall)
            undetected[footprint.window] = footprint.compute_undetected_probability(
                undetected[footprint.window]
            )
        follow_ups = {
            index: score
            for index, score in self._follow_ups.items()
            if self.coverage.reachable[index]
            and self.zone_weights[index[1:]]
            and not any(self._is_resolved_by(index, pose) for pose in pending)
        }
        return undetected, follow_ups

    def _is_resolved_by(self, index: _CoverageIndex, pose: Pose) -> bool:
        size_index, row, column = index
        pan, tilt = self.grid.subcell_pans[column], self.grid.subcell_tilts[row]
        return bool(
            self.rig.lens.contains_direction(pose, pan, tilt)
            and self.coverage.compute_resolved_fractions(pose.zoom)[size_index] > COVERED_THRESHOLD
        )

    def get_priority_map(self) -> PriorityMap | None:
        return self._priority_map
