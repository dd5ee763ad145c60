"""Baseline policies, and the construction of any policy by name."""

from collections.abc import Iterator, Sequence

import numpy as np

from activesearch.camera.protocol import Frame
from activesearch.errors import InputError
from activesearch.geometry import Array, Pose
from activesearch.perceive.extractor import Extractor
from activesearch.planning.belief_policy import BeliefPolicy, SearchSpec, create_extractor
from activesearch.planning.policy import Plan, Policy
from activesearch.planning.settings import SearchSettings
from activesearch.planning.site_memory import SiteMemory
from activesearch.search.farthest import flnn
from activesearch.search.vsle import VSLE
from activesearch.tracking.observations import FrameObservations
from activesearch_sim.baselines import guard_tours

POLICY_NAMES = "vsle", "static", "paper", "flnn", "random", "raster", "pyramid"
_MEAN_TILE_PRIOR = 0.1
_TILE_PRIOR_RANGE = 1e-3, 0.9


class StaticPriorPolicy(BeliefPolicy):
    """`BeliefPolicy` without feedback: a result updates the coverage map, but not the belief."""

    def _update_beliefs(self, frame_observations: FrameObservations, resolved: Array) -> None:
        pass


class TilePolicy:
    """The papers' searches: each view of the raster tour is one candidate, and a look queries only it.

    `name` selects the order: `paper` is VSLE with the candidates' priors, `flnn` is FLNN, and `random` is a
    random permutation.
    """

    def __init__(self, name: str, spec: SearchSpec, extractor: Extractor, seed: int) -> None:
        self._name, self._lens, self._extractor = name, spec.rig.lens, extractor
        self._rng = np.random.default_rng(seed)
        self._views: list[Pose] = []
        self._features: list[Array] = []
        self._priors: list[float] = []
        self._view_indices: Iterator[int] = iter(())
        self._planned_count = 0

    def process_wide_frame(self, frame: Frame) -> None:
        """Add a candidate per view, with its most probable cell's features and its cells' total prior."""
        lens, feature_maps = self._lens, self._extractor.extract_features(frame.image)
        cell_priors = feature_maps.prior.sum(axis=2) / feature_maps.prior.sum()
        y_fractions, x_fractions = ((np.indices(cell_priors.shape).T + 0.5) / cell_priors.shape).T
        directions = lens.to_directions(frame.pose, x_fractions * lens.width, y_fractions * lens.height)
        rows = (y_fractions * feature_maps.features.shape[0]).astype(int)
        columns = (x_fractions * feature_maps.features.shape[1]).astype(int)
        for view in guard_tours.plan_sweep(lens, lens.max_zoom, frame.pose):
            priors_in_view = cell_priors * lens.contains_direction(view, *directions)
            best_cell = priors_in_view.argmax()
            self._views.append(view)
            self._features.append(feature_maps.features[rows.flat[best_cell], columns.flat[best_cell]])
            self._priors.append(float(priors_in_view.sum()))
        self._view_indices = self._start_pass()

    def _start_pass(self) -> Iterator[int]:
        """Return an iterator over the indices of all views, in the policy's order."""
        features, priors = np.array(self._features), np.array(self._priors)
        features /= (features.std(axis=0) + 1e-6) * self._extractor.length_scales[0]
        self._vsle = VSLE(features, (_MEAN_TILE_PRIOR * priors / priors.mean()).clip(*_TILE_PRIOR_RANGE))
        if self._name == "flnn":
            return flnn(features, int(priors.argmax()))
        if self._name == "paper":
            return self._iterate_vsle_order()
        return map(int, self._rng.permutation(len(priors)))

    def _iterate_vsle_order(self) -> Iterator[int]:
        while (best_index := self._vsle.best()) is not None:
            self._vsle.is_unlabelled[best_index] = False
            yield best_index

    def apply_observations(self, frame_observations: FrameObservations) -> None:
        pose = frame_observations.frame.pose
        if self._name == "paper" and pose.zoom == self._lens.max_zoom:
            view_index = abs(np.array(self._views) - pose).sum(axis=1).argmin()
            has_target = any(observation.is_confident for observation in frame_observations.observations)
            self._vsle.update(view_index, has_target)

    def plan_views(self, current_pose: Pose, pending: Sequence[Pose]) -> Plan:
        if (view_index := next(self._view_indices, None)) is None:
            self._view_indices = self._start_pass()
            view_index = next(self._view_indices)
        self._planned_count += 1
        return Plan((self._views[view_index],), covered=self._planned_count > len(self._views))

    def get_priority_map(self) -> None:
        return None


def build_policy(
    name: str,
    spec: SearchSpec,
    settings: SearchSettings,
    seed: int = 0,
    memory: SiteMemory | None = None,
    extractor: Extractor | None = None,
) -> Policy:
    """Return the policy called `name`. Without an `extractor`, the one in `settings.features` is loaded."""
    if name not in POLICY_NAMES:
        raise InputError(f"unknown policy {name!r}; expected one of {', '.join(POLICY_NAMES)}")
    if name in guard_tours.TOUR_BUILDERS:
        return guard_tours.TOUR_BUILDERS[name](spec.rig.lens, centres=spec.views)
    extractor = extractor or create_extractor(settings)
    if name in ("vsle", "static"):
        policy_class = BeliefPolicy if name == "vsle" else StaticPriorPolicy
        return policy_class.from_settings(spec, settings, memory, extractor)
    return TilePolicy(name, spec, extractor, seed)
