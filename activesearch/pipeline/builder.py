"""Builds the tracker, the sector layout, the policy and the scheduler's constraints from the settings."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from activesearch.camera.protocol import Camera
from activesearch.geometry import Array
from activesearch.perceive.extractor import Extractor
from activesearch.pipeline.target_filter import compute_thresholds
from activesearch.planning.belief_policy import BeliefPolicy, SearchSpec, create_extractor
from activesearch.planning.grid import Grid
from activesearch.planning.particles import Sensor
from activesearch.planning.settings import SearchSettings
from activesearch.planning.site_memory import SiteMemory
from activesearch.recognize.protocol import Needs
from activesearch.scheduling.cues import CueQueue
from activesearch.scheduling.motor_budget import MotorBudget
from activesearch.scheduling.scheduler import Constraints
from activesearch.scheduling.sectors import SectorLayout, compute_sector_layout
from activesearch.scheduling.settings import PatrolSettings
from activesearch.tracking.existence import AreaTest
from activesearch.tracking.tracker import Tracker, TrackerSettings
from activesearch.zones.search_area import PREFERRED_ZONE_WEIGHT
from activesearch.zones.zone import Zone, filter_by_kind, is_inside_any, is_monitored


class ComponentBuilder:
    """Builds the components of a patrol, or of a single pass if `patrol` is None."""

    def __init__(
        self, camera: Camera, needs: Needs, settings: SearchSettings, patrol: PatrolSettings | None
    ) -> None:
        self.rig = camera.rig
        self.clock = camera.clock
        self.thresholds = compute_thresholds(needs, settings)
        """The score threshold of each target label."""
        self._needs = needs
        self.sensor = Sensor(camera.rig, needs.compute_size_range(camera.rig.lens), needs.whole)
        self._settings = settings
        self.patrol = patrol

    @cached_property
    def _extractor(self) -> Extractor:
        """Loaded on first use and shared by all policies, since loading a model is slow."""
        return create_extractor(self._settings)

    def build_tracker(self, is_in_area: AreaTest, id_prefix: str, calibration_id: str) -> Tracker:
        capacity = self.patrol.max_objects if self.patrol else math.inf
        size_range_px = self.sensor.size_range_px
        settings = TrackerSettings(
            self.thresholds, size_range_px, is_in_area, capacity, id_prefix, calibration_id
        )
        return Tracker(self.rig, settings)

    def build_constraints(self) -> Constraints:
        motor_budget = MotorBudget((self.patrol or PatrolSettings()).motor_share, self.clock.now())
        return Constraints(self.clock, CueQueue(self.rig), motor_budget, self.patrol)

    def build_layout(self, zones: Sequence[Zone]) -> SectorLayout:
        """Tile `zones` with wide views. Raise `InputError` if the camera cannot patrol them. Thread-safe."""
        return compute_sector_layout(self.rig, self.patrol or PatrolSettings(), zones)

    def build_policy(
        self, layout: SectorLayout, zones: Sequence[Zone], privacy_margin_deg: float, memory: SiteMemory
    ) -> BeliefPolicy:
        """Return a policy that searches `layout`, weights it by `zones`, and updates `memory` in place."""
        spec = SearchSpec(self.rig, layout.views, self._needs, self.thresholds)
        policy = BeliefPolicy.from_settings(spec, self._settings, memory, self._extractor)
        if zones:
            policy.zone_weights[:] = _compute_zone_weights(policy.grid, zones, privacy_margin_deg)
        return policy


def _compute_zone_weights(grid: Grid, zones: Sequence[Zone], privacy_margin_deg: float) -> Array:
    """Return each subcell's weight: 0 if masked or not monitored, `PREFERRED_ZONE_WEIGHT` if preferred."""
    pans, tilts = grid.subcell_pans, grid.subcell_tilts[:, None]
    is_preferred = is_inside_any(filter_by_kind(zones, "prefer"), pans, tilts)
    is_masked = is_inside_any(filter_by_kind(zones, "privacy"), pans, tilts, privacy_margin_deg)
    is_searched = ~is_masked & is_monitored(zones, pans, tilts)
    return np.asarray(is_searched * np.where(is_preferred, PREFERRED_ZONE_WEIGHT, 1))
