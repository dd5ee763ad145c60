"""Applies frames, recognition results, zone edits and operator feedback to the tracks and the beliefs."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from activesearch.geometry import AngularBox, Array
from activesearch.pipeline.builder import ComponentBuilder
from activesearch.pipeline.persistent_memory import PersistentMemory
from activesearch.pipeline.stream import StreamMonitor
from activesearch.pipeline.target_filter import TargetFilter
from activesearch.planning.belief_policy import BeliefPolicy
from activesearch.planning.moving_targets import MovingTargetBelief
from activesearch.planning.particles import Exposure
from activesearch.planning.policy import Policy
from activesearch.recognize.protocol import Hit
from activesearch.scheduling.proposals import Proposer
from activesearch.scheduling.requests import CaptureRequest, Purpose
from activesearch.scheduling.scheduler import Scheduler
from activesearch.scheduling.settings import PatrolSettings
from activesearch.scheduling.sweep import Sweep
from activesearch.tracking.events import TrackEvent
from activesearch.zones.input_gate import MaskedFrame
from activesearch.zones.privacy import inpaint_mask
from activesearch.zones.search_area import SearchArea
from activesearch.zones.store import ZoneStore

_CONVERSION_ERROR_DEG = 0.1
"""Added to the position error of a track that is restored from another calibration."""


class SiteState:
    """Owns the tracker, and the layout, beliefs and scheduler that are rebuilt when the zones change.

    Calls that change state must not overlap: from a thread, make them through `run_exclusively`.
    `custom_policy`, if given, replaces the belief policy and is never rebuilt.
    """

    def __init__(
        self,
        builder: ComponentBuilder,
        zone_store: ZoneStore,
        persistent_memory: PersistentMemory,
        custom_policy: Policy | None,
        track_id_prefix: str,
    ) -> None:
        self._builder = builder
        self._zone_store = zone_store
        self._persistent_memory = persistent_memory
        self._custom_policy = custom_policy
        self._lock = threading.Lock()
        self.target_filter = TargetFilter(builder.thresholds, builder.rig.lens, zone_store)
        self.tracker = builder.build_tracker(self._is_in_area, track_id_prefix, zone_store.calibration_id)
        self.constraints = builder.build_constraints()
        self._queued_events: list[TrackEvent] = []
        """`gone` events that `apply_updates` has yet to return."""
        self._belief_policy: BeliefPolicy | None = None
        self._rebuild_components()

    def run_exclusively[T](self, function: Callable[..., T], *args: object) -> T:
        """Call `function` once no other call runs. One whose task was cancelled still runs in its thread."""
        with self._lock:
            return function(*args)

    @property
    def needs_update(self) -> bool:
        """Whether `apply_updates` has work to do."""
        return self._zones is not self._zone_store.all_zones or bool(self._queued_events)

    def apply_frame(
        self, request: CaptureRequest, masked: MaskedFrame, pending: Sequence[Exposure], can_recognize: bool
    ) -> tuple[bool, list[TrackEvent]]:
        """Pass a frame's motion to the trackers. Return whether to recognize it, and any `gone` events."""
        frame, events, has_blobs = masked.frame, [], False
        if self._builder.patrol:
            if motion := self._stream.detect_motion(request, masked):
                blobs = self.tracker.apply_motion(frame, motion)
                self._moving_targets.apply_blobs(frame, blobs, self.tracker.states)
                has_blobs = len(blobs) > 0
                if motion.is_global_change and request.sector is not None:
                    self.sweep.reopen_sector(request.sector, frame.time)
            events = self.tracker.delete_departed(frame.time)
        self.scheduler.on_frame(request, frame, has_blobs)
        if not request.is_stream:
            return True, events
        is_due = can_recognize and (
            self.sweep.is_stale(request.sector) or self._stream.should_recognize(request, masked, pending)
        )
        return is_due, events

    def record_look(self, request: CaptureRequest, masked: MaskedFrame) -> None:
        """Take a frame that has gone to the recognizer, before its result."""
        self._stream.record_look(request, masked)
        if request.sector is not None and self.sweep.is_stale(request.sector):
            self.sweep.open_sector(request.sector, inpaint_mask(masked.frame, masked.mask))
            self._opening_times[request.sector] = masked.frame.time

    def apply_result(
        self, look_id: int, request: CaptureRequest, masked: MaskedFrame, hits: Sequence[Hit], time: float
    ) -> list[TrackEvent]:
        """Pass the filtered `hits` of one look to the tracker and the beliefs. Return the track events."""
        frame, candidates = masked.frame, self._moving_targets.candidates
        observations, events = self.tracker.apply_detections(
            look_id, frame, hits, time, masked.mask, candidates
        )
        if self._builder.patrol:
            self._moving_targets.apply_result(observations, self.tracker.states, request.is_wide)
        new_count = sum(event.kind == "new" for event in events)
        self.constraints.motor_budget.record_new_objects(new_count)
        # The policy's belief is about targets that stay, so it takes one frame per view, and no interception.
        is_opening = request.sector is not None and self._opening_times.get(request.sector) == frame.time
        is_among_movers = self.tracker.has_moving_blobs and request.purpose is not Purpose.SEARCH
        if is_opening or not (request.is_wide or request.is_stream or is_among_movers):
            self.sweep.apply_observations(observations, new_count if request.purpose is Purpose.SEARCH else 0)
        self._persistent_memory.save_if_due(time)
        return events

    def apply_updates(self) -> list[TrackEvent]:
        """Apply any zone change, and delete the tracks that are no longer targets. Return `gone` events."""
        if self._zones is not self._zone_store.all_zones:
            self._rebuild_components()
        events, self._queued_events = self._queued_events, []
        return events + self.tracker.delete_tracks(self.target_filter.is_target, self._builder.clock.now())

    def apply_feedback(self, label: str, angular_box: AngularBox, is_target: bool) -> None:
        """Pass an operator's verdict on a track to the belief policy. A custom policy gets none."""
        if self._belief_policy:
            self._belief_policy.apply_feedback(label, angular_box, is_target)
            self._persistent_memory.save()

    def reset_state(self) -> None:
        """Delete all tracks and the site memory, whose directions a mount shift has invalidated."""
        self._queued_events += self.tracker.delete_tracks(lambda *_: False, self._builder.clock.now())
        self._persistent_memory.reset()
        self._rebuild_components()

    def restore_tracks(self, last_events: Iterable[TrackEvent]) -> None:
        """Recreate a track from each event, or queue a `gone` event if it is no longer a target."""
        events, sigmas_deg = [], []
        for event in last_events:
            if converted := self._convert_event(event):
                is_converted = event.calibration_id != self._zone_store.calibration_id
                events.append(converted)
                sigmas_deg.append(
                    self._builder.rig.aim_error + (_CONVERSION_ERROR_DEG if is_converted else 0)
                )
        self.tracker.restore_tracks(events, sigmas_deg, self._builder.clock.now())

    def _convert_event(self, event: TrackEvent) -> TrackEvent | None:
        """Return `event` in the current calibration, or queue a `gone` event and return None."""
        zone_store, now = self._zone_store, self._builder.clock.now()
        old_box, privacy = event.angular_box, zone_store.privacy
        new_box = zone_store.transform_box(event.calibration_id, old_box)
        if privacy.zones and privacy.convert_direction(event.calibration_id, *old_box[:2]) is None:
            event = replace(event, text=None)  # `new_box` is unverified, so the text may be private.

        gone_event = replace(event, kind="gone", look_id=0, time=now)
        if new_box is None:
            # The direction is unknown, so the crop may show a privacy zone.
            self._queued_events.append(replace(gone_event, crop=np.zeros_like(event.crop)))
        elif not self.target_filter.is_target(event.label, new_box):
            calibration_id = zone_store.calibration_id
            self._queued_events.append(
                replace(gone_event, angular_box=new_box, calibration_id=calibration_id)
            )
        else:
            return replace(event, angular_box=new_box)
        return None

    def _is_in_area(self, pans: Array, tilts: Array) -> Array:
        return self._area.contains_direction(pans, tilts)

    def _rebuild_components(self) -> None:
        zones = self._zones = self._zone_store.all_zones
        self.layout = self._builder.build_layout(zones)
        self._persistent_memory.apply_privacy_zones()
        self._zone_store.set_views(self.layout.views)
        policy = self._custom_policy
        if policy is None:
            margin_deg, memory = self._zone_store.margin_deg, self._persistent_memory.memory
            policy = self._belief_policy = self._builder.build_policy(self.layout, zones, margin_deg, memory)
        self.policy = policy

        builder, rig, patrol = self._builder, self._builder.rig, self._builder.patrol or PatrolSettings()
        self._area = SearchArea(rig.lens, self.layout.views[0], zones)
        self._moving_targets = MovingTargetBelief(builder.sensor, self._area)
        self._opening_times: dict[int, float] = {}
        """The time of the frame that opened each sector for the current sweep."""
        sweep_share = patrol.sweep_share if builder.patrol else None
        self.sweep = Sweep(policy, rig.lens, self.layout, sweep_share, builder.clock.now())
        proposer = Proposer(builder.sensor, self._moving_targets, self.tracker, patrol.follow_s)
        self._stream = StreamMonitor(rig, proposer, patrol.rest_s)
        self.scheduler = Scheduler(rig, self.layout, self.constraints, self.sweep, proposer)
