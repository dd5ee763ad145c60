"""The search loop, which the daemon, the simulator and the benchmark all run."""

import asyncio
import logging
import uuid
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from activesearch.camera.protocol import (
    Camera,
    CameraError,
    CameraUnavailable,
    CaptureFailed,
    Frame,
    Parkable,
)
from activesearch.clock import VirtualClock
from activesearch.errors import ActiveSearchError
from activesearch.geometry import Pose
from activesearch.pipeline.builder import ComponentBuilder
from activesearch.pipeline.failures import MAX_RETRY_DELAY_S, CameraBackoff, RecognizerBackoff
from activesearch.pipeline.outputs import LookResult, LoopStatus, Step
from activesearch.pipeline.persistent_memory import PersistentMemory
from activesearch.pipeline.site_state import SiteState
from activesearch.pipeline.zone_editor import ZoneEditor
from activesearch.planning.particles import Exposure
from activesearch.planning.policy import Policy, PriorityMap
from activesearch.planning.settings import SearchSettings
from activesearch.recognize.protocol import Hit, Look, RecognitionFailed, RecognizerClient
from activesearch.scheduling.requests import CaptureRequest, Purpose
from activesearch.scheduling.settings import PatrolSettings
from activesearch.tracking.events import TrackEvent
from activesearch.zones.input_gate import InputGate, MaskedFrame
from activesearch.zones.mount_monitor import RECHECK_INTERVAL_S
from activesearch.zones.store import ZoneStore
from activesearch.zones.zone import Zone

log = logging.getLogger(__name__)

_SAVE_TIMEOUT_S = 0.5
"""How long a cancelled loop waits for its last save, which then finishes while the camera goes home."""


@dataclass(frozen=True)
class _PendingLook:
    """A frame that was submitted to the recognizer, and whose result has not been applied."""

    look_id: int
    request: CaptureRequest
    masked: MaskedFrame
    result: asyncio.Task[list[Hit] | RecognitionFailed]


class SearchLoop:
    """Captures frames, masks them, submits them to `recognizer`, and applies the results in order.

    Use it from one event loop. Without `patrol` it makes a single pass over a static scene: each wide view
    is captured once, and then the policy selects the views until a stop condition holds. `policy` replaces
    the belief policy. The zones and the site memory persist in `state_directory`, if there is one.
    """

    def __init__(
        self,
        camera: Camera,
        recognizer: RecognizerClient,
        settings: SearchSettings,
        *,
        camera_name: str = "",
        policy: Policy | None = None,
        state_directory: Path | None = None,
        patrol: PatrolSettings | None = None,
        zones: Sequence[Zone] = (),
    ) -> None:
        self._camera = camera
        self._camera_name = camera_name
        self._clock = camera.clock
        self._recognizer = recognizer
        self._settings = settings
        self._is_patrol = patrol is not None

        extra_margin_deg = (patrol or PatrolSettings()).privacy_margin
        self.zone_store = ZoneStore(zones, state_directory, camera, extra_margin_deg)
        self._input_gate = InputGate(self.zone_store, camera.rig, extra_margin_deg)
        builder = ComponentBuilder(camera, recognizer.needs, settings, patrol)
        self._memory = PersistentMemory(state_directory, settings, self.zone_store, self._clock)
        # The prefix keeps the track ids of different runs distinct in the event store.
        track_id_prefix = f"{uuid.uuid4().hex[:8]}-" if state_directory else ""
        self._site = SiteState(builder, self.zone_store, self._memory, policy, track_id_prefix)
        self._zone_editor = ZoneEditor(
            self.zone_store, state_directory, builder.build_layout, self._on_zone_edit_finished
        )
        self._cues = self._site.constraints.cues
        self._camera_backoff = CameraBackoff()
        self._recognizer_backoff = RecognizerBackoff()

        self._pending_looks: deque[_PendingLook] = deque()
        self._deferred_calls: deque[Callable[[], object]] = deque()
        """Changes of the site state that must wait until no look is pending."""
        self._wakeup = asyncio.Event()
        self._is_paused = False
        self._status = LoopStatus("searching")
        self._current_pose = self._site.layout.home
        self._last_look_id = -1
        self._start_time = self._clock.now()
        self._last_result_time = 0.0

    def restore_tracks(self, last_events: Iterable[TrackEvent]) -> None:
        """Recreate the tracks of an earlier run from their last events. Call it before `run_steps`."""
        self._site.restore_tracks(last_events)

    @property
    def is_tracker_full(self) -> bool:
        """Whether `patrol.max_objects` is reached, so that further objects are ignored."""
        return self._site.tracker.is_full

    def pause(self) -> None:
        """Start no more captures, and discard the queued cues."""
        self._is_paused = True
        self._cues.clear()
        self._wakeup.set()

    def resume(self) -> None:
        self._is_paused = False
        self._wakeup.set()

    def add_cue(self, pan: float, tilt: float) -> None:
        """Capture a direction next, at several zooms. Raise `ActiveSearchError` if it is refused."""
        if reason := self.zone_store.confirmation_reason:
            raise ActiveSearchError(f"the search is paused: {reason}")
        if reason := self._site.scheduler.resting_reason:
            raise ActiveSearchError(f"the camera may not move now: {reason}")
        self._cues.add_cue(pan, tilt, self.zone_store.all_zones)
        self._wakeup.set()

    def apply_feedback(self, event: TrackEvent, is_target: bool) -> None:
        """Record the track of `event`, present or gone, as a true target or as a false positive."""
        if angular_box := self.zone_store.transform_box(event.calibration_id, event.angular_box):
            self._defer_call(partial(self._site.apply_feedback, event.label, angular_box, is_target))

    def set_operator_zones(self, zones: Sequence[Zone]) -> None:
        """Replace the operator zones. It blocks, unlike `replace_zones`."""
        self._zone_editor.set_zones(zones)

    def replace_zones(self, zones: Sequence[Zone]) -> Coroutine[None, None, None]:
        """Replace the operator zones without blocking. See `ZoneEditor.start_edit`."""
        return self._zone_editor.start_edit(zones)

    def confirm_zones(self) -> None:
        """Accept the zones for the mount's current position. This deletes all tracks and the site memory."""
        if self.zone_store.confirmation_reason:
            self.zone_store.confirm_zones()
            self._defer_call(self._site.reset_state)

    async def purge_private_data(self) -> list[Path]:
        """Purge the state directory with the current privacy zones. Return the files changed or deleted."""
        return await self._zone_editor.purge_private_data()

    def get_priority_map(self) -> PriorityMap | None:
        """Return the policy's map of expected undetected targets. Thread-safe."""
        return self._site.policy.get_priority_map()

    def mask_frame(self, frame: Frame) -> Frame:
        """Return `frame` with the current privacy zones masked. Thread-safe."""
        return self._input_gate.mask_frame(frame).frame

    async def move_home(self) -> None:
        """Move the camera to its home pose, unless paused. Call it after `run_steps` has ended."""
        if not self._is_suspended:
            camera, home = self._camera, self._site.layout.home
            await (camera.park(home) if isinstance(camera, Parkable) else camera.capture_frame(home))

    async def run_steps(self) -> AsyncGenerator[Step]:
        """Yield each step until a stop condition holds. Camera and recognizer failures are retried."""
        try:
            layout = self._site.layout
            if self._is_patrol and self._current_pose != layout.views[0] and not self._is_suspended:
                with suppress(CameraError):  # The first look gets the same error, and reports it.
                    await self._capture_frame(layout.home)
            while self._status.state != "done":
                async with aclosing(self._run_iteration()) as steps:
                    async for step in steps:
                        if step == self._status:
                            continue
                        if isinstance(step, LoopStatus):
                            self._status = step
                        yield step
        finally:
            for look in self._pending_looks:
                look.result.cancel()
            await self._save_memory()

    @property
    def _is_suspended(self) -> bool:
        return self._is_paused or bool(self.zone_store.confirmation_reason)

    async def _run_iteration(self) -> AsyncGenerator[Step]:
        """Apply results and deferred changes, then make one look or one wait."""
        self._wakeup.clear()
        is_suspended, backoff = self._is_suspended, self._camera_backoff
        has_updates = self._deferred_calls or self._site.needs_update
        must_drain = is_suspended or has_updates or self._clock.now() < backoff.retry_time
        async for step in self._apply_results(max_pending=0 if must_drain else self._settings.in_flight):
            yield step
        await self._clock.sleep(self._last_result_time - self._clock.now())
        if not self._pending_looks:
            for event in await self._apply_deferred_changes():
                yield event

        if is_suspended:
            reason = self.zone_store.confirmation_reason
            yield LoopStatus("paused", f"{reason}; check the zones, then confirm them" if reason else "")
            await self._wakeup.wait()
            return
        if (remaining_s := backoff.retry_time - self._clock.now()) > 0:
            if self._status.state == "paused":
                yield backoff.status
            await self._sleep_until_wakeup(remaining_s)
            return

        request = await self._select_request()
        # Planning may have covered the area, so the stop conditions are checked again.
        if request and not (self._get_stop_reason() or self._is_paused):
            async with aclosing(self._run_capture(request)) as steps:
                async for step in steps:
                    yield step
            return
        stop_reason = self._get_stop_reason()
        async for step in self._apply_results(max_pending=0):
            yield step
        if stop_reason:
            yield LoopStatus("done", stop_reason)

    async def _select_request(self) -> CaptureRequest | None:
        """Return a mount check, else the scheduler's request; or None if a stop condition holds."""
        if self._get_stop_reason():
            return None
        if view := self.zone_store.view_to_check:
            return CaptureRequest(view, Purpose.MOUNT_CHECK)
        arguments = self._current_pose, self._get_pending_exposures(), self._clock.now()
        return await self._run_in_thread(self._site.scheduler.select_request, *arguments)

    async def _run_capture(self, request: CaptureRequest) -> AsyncGenerator[Step]:
        """Capture one frame and process it. Earlier results are applied while the camera moves."""
        backoff, in_flight = self._camera_backoff, self._settings.in_flight
        self._current_pose = request.pose
        capture = asyncio.create_task(self._capture_frame(request.pose))
        try:
            # The stream does not wait for the recognizer, which gets the newest frame once it is free.
            async for step in self._apply_results(in_flight if request.is_stream else max(in_flight - 1, 0)):
                yield step
            frame = await capture
        except CameraError as error:
            backoff.record_failure(error, self._status)
            self._site.scheduler.on_failure(request, is_view_specific=isinstance(error, CaptureFailed))
            async for step in self._apply_results(max_pending=0):
                yield step
            yield backoff.status
            backoff.delay_capture(self._clock.now() + error.retry_s, backoff.status)
            return
        finally:
            capture.cancel()
            await asyncio.gather(capture, return_exceptions=True)
        backoff.record_success()
        while self._pending_looks and self._is_result_ready(self._pending_looks[0]):
            async for step in self._apply_results(max_pending=len(self._pending_looks) - 1):
                yield step

        can_recognize = len(self._pending_looks) < max(in_flight, 1)
        masked, events = await self._run_in_thread(
            self._process_frame, request, frame, self._get_pending_exposures(), can_recognize
        )
        if masked:
            await self._submit_frame(request, masked)
        elif self.zone_store.view_to_check == request.pose:
            backoff.delay_capture(self._clock.now() + RECHECK_INTERVAL_S, self._get_active_status())
        for event in events:
            yield event
        if self._recognizer_backoff.is_outage:
            async for step in self._wait_for_recognizer():
                yield step
        else:
            yield self._get_active_status()

    async def _capture_frame(self, pose: Pose) -> Frame:
        """Capture a frame. An unexpected exception from the driver is raised as a `CameraError`."""
        try:
            return await self._camera.capture_frame(pose)
        except ActiveSearchError:
            raise
        except Exception as error:
            log.exception("the camera driver raised an unexpected exception")
            raise CameraUnavailable(f"the camera driver failed: {error!r}", MAX_RETRY_DELAY_S) from error

    def _process_frame(
        self, request: CaptureRequest, frame: Frame, pending: Sequence[Exposure], can_recognize: bool
    ) -> tuple[MaskedFrame | None, list[TrackEvent]]:
        """Mask `frame` and read its motion. Return it if it goes to the recognizer, and any track events."""
        self._memory.record_frame_privacy()
        masked, events = self._input_gate.mask_frame(frame), list[TrackEvent]()
        if request.purpose is not Purpose.MOUNT_CHECK:
            is_due, events = self._site.apply_frame(request, masked, pending, can_recognize)
            if not is_due:
                return None, events
        if self._input_gate.admit_frame(masked, request.pose, request.is_wide):
            return masked, events
        self._site.scheduler.on_failure(request, is_view_specific=False)
        return None, events

    def _get_pending_exposures(self) -> list[Exposure]:
        return [Exposure(look.request.pose, *[look.masked.frame.time] * 2) for look in self._pending_looks]

    def _is_result_ready(self, look: _PendingLook) -> bool:
        """On a virtual clock the declared delay decides, so that a run repeats exactly."""
        if isinstance(self._clock, VirtualClock):
            return look.masked.frame.time + self._settings.recognizer_delay_s <= self._clock.now() + 1e-9
        return look.result.done()

    async def _submit_frame(self, request: CaptureRequest, masked: MaskedFrame) -> None:
        if self._input_gate.is_outdated(masked):
            masked = self._input_gate.mask_frame(masked.frame)
        self._last_look_id += 1
        if self._last_look_id == 0:
            self._start_time = masked.frame.time
        result = asyncio.create_task(self._request_detections(self._last_look_id, masked.frame))
        self._pending_looks.append(_PendingLook(self._last_look_id, request, masked, result))
        await self._run_in_thread(self._site.record_look, request, masked)

    async def _request_detections(self, look_id: int, frame: Frame) -> list[Hit] | RecognitionFailed:
        hfov, _ = self._camera.rig.lens.get_fov(frame.pose.zoom)
        look = Look(look_id, frame.image, frame.pose, hfov, self._camera_name)
        try:
            return await self._recognizer.request_detections(look)
        except RecognitionFailed as error:
            return error

    async def _apply_results(self, max_pending: int) -> AsyncGenerator[Step]:
        """Wait for results and apply them in look order, until at most `max_pending` looks are pending."""
        while len(self._pending_looks) > max_pending:
            result = await self._pending_looks[0].result
            for step in await self._apply_result(self._pending_looks.popleft(), result):
                yield step

    async def _apply_result(self, look: _PendingLook, result: list[Hit] | RecognitionFailed) -> list[Step]:
        """Return the look's `LookResult` and then its track events. A failure gives no evidence."""
        site, gate, masked = self._site, self._input_gate, look.masked
        if isinstance(self._clock, VirtualClock):
            self._last_result_time = masked.frame.time + self._settings.recognizer_delay_s
        else:
            self._last_result_time = self._clock.now()
        time = self._last_result_time

        hits = None
        if isinstance(result, RecognitionFailed):
            self._recognizer_backoff.record_failure(result)
        else:
            self._recognizer_backoff.record_success()
            hits = site.target_filter.filter_detections(masked.frame.pose, result)
        if gate.is_outdated(masked):
            masked, hits = await asyncio.to_thread(gate.remask_result, masked, hits)

        events: list[TrackEvent] = []
        if hits is None:
            site.scheduler.on_failure(look.request, self._recognizer_backoff.is_view_specific)
        else:
            events = await self._run_in_thread(
                site.apply_result, look.look_id, look.request, masked, hits, time
            )
        if gate.is_outdated(masked):  # The zones can change at any await.
            masked, hits = gate.remask_result(masked, hits)
        request = look.request
        outcome = LookResult(
            look.look_id, masked.frame, request.is_wide, hits, time, request.route, request.purpose
        )
        return [outcome, *events]

    async def _apply_deferred_changes(self) -> list[TrackEvent]:
        while self._deferred_calls:
            await self._run_in_thread(self._deferred_calls.popleft())
        return await self._run_in_thread(self._site.apply_updates) if self._site.needs_update else []

    async def _wait_for_recognizer(self) -> AsyncGenerator[Step]:
        """During a recognizer outage, apply all pending results, and back off if the last one failed too."""
        backoff = self._recognizer_backoff
        async for step in self._apply_results(max_pending=0):
            yield step
        if not backoff.consecutive_failures:
            return
        if not (self._is_patrol or backoff.has_received_result):
            raise ActiveSearchError(
                f"recognition failed for all of the first {backoff.consecutive_failures} looks: "
                f"{backoff.last_error}"
            )
        yield LoopStatus("waiting", "the recognizer is not answering")
        await self._sleep_until_wakeup(backoff.retry_delay_s)

    def _get_active_status(self) -> LoopStatus:
        reason = self._site.scheduler.resting_reason
        return LoopStatus("resting" if reason else "searching", reason)

    def _get_stop_reason(self) -> str:
        """Return the stop condition that holds, or "" if none does. The texts appear in `--json` output."""
        settings = self._settings
        if settings.max_targets is not None and self._site.tracker.created_count >= settings.max_targets:
            return "enough targets were found"
        if settings.max_looks is not None and self._last_look_id >= settings.max_looks:
            return "the looks are used up"
        if settings.max_seconds is not None and self._clock.now() - self._start_time >= settings.max_seconds:
            return "the time is up"
        if settings.until_covered and self._site.sweep.is_covered:
            return "everything in view has been resolved"
        return ""

    def _defer_call(self, function: Callable[[], object]) -> None:
        self._deferred_calls.append(function)
        self._wakeup.set()

    def _on_zone_edit_finished(self, is_saved: bool) -> None:
        if is_saved:
            self._cues.discard_excluded(self.zone_store.all_zones)
        self._wakeup.set()

    async def _run_in_thread[T](self, function: Callable[..., T], *args: object) -> T:
        return await asyncio.to_thread(self._site.run_exclusively, function, *args)

    async def _sleep_until_wakeup(self, timeout_s: float) -> None:
        """Sleep for `timeout_s` on the camera's clock, or until a command sets `_wakeup`."""
        tasks = (
            asyncio.ensure_future(self._clock.sleep(timeout_s)),
            asyncio.ensure_future(self._wakeup.wait()),
        )
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()

    async def _save_memory(self) -> None:
        save = asyncio.get_running_loop().run_in_executor(None, self._site.run_exclusively, self._memory.save)
        task = asyncio.current_task()
        await asyncio.wait([save], timeout=_SAVE_TIMEOUT_S if task and task.cancelling() else None)
