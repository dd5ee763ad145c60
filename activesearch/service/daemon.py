"""Composes the daemon's components, routes the search loop's output to them, and reports their status."""

import time

from activesearch.camera.protocol import Camera
from activesearch.geometry import Rig
from activesearch.pipeline.outputs import LookResult, LoopStatus, Step
from activesearch.pipeline.search_loop import SearchLoop
from activesearch.recognize.pool import WorkerPool
from activesearch.service.change_notifier import ChangeNotifier
from activesearch.service.config import Config
from activesearch.service.event_publisher import EventPublisher, EventSender
from activesearch.service.footprints import FootprintTracker
from activesearch.service.history import ObjectHistory
from activesearch.service.journal import Journal
from activesearch.service.privacy_filter import PrivacyFilter
from activesearch.service.search_controller import SearchController
from activesearch.service.search_monitor import SearchMonitor
from activesearch.tracking.events import TrackEvent
from activesearch.wire.control import DaemonStatus, WorkerStatus
from activesearch.wire.events import View


class Daemon:
    """Each component is the only writer of its own state. Use it from the event loop's thread only."""

    def __init__(self, config: Config, journal: Journal, send_event: EventSender) -> None:
        self.config = config
        self.journal = journal
        self.history = ObjectHistory(journal)
        self.pool = WorkerPool(config.recognizer, wait_forever=True)
        self.notifier = ChangeNotifier()
        self.monitor = SearchMonitor(config.recognizer.max_request_s)
        self.privacy_filter = PrivacyFilter(config, journal)
        self.publisher = EventPublisher(config, journal, self.privacy_filter, send_event)
        self.controller = SearchController(config, journal, self.privacy_filter, self.monitor, self.notifier)
        self.rig: Rig | None = None
        """None until `attach_search`."""
        self.target_labels: tuple[str, ...] = ()
        """The labels of `search.targets`, in the recognizer's spelling. Empty until `attach_search`."""
        self._start_time = time.monotonic()
        journal.set_storage_filter(self.privacy_filter.filter_for_storage)

    def attach_search(
        self,
        search: SearchLoop,
        camera: Camera,
        footprint_tracker: FootprintTracker,
        target_labels: tuple[str, ...],
    ) -> None:
        """Connect the components to `search`, before its first step."""
        self.rig, self.target_labels = camera.rig, target_labels
        self.privacy_filter.attach_zone_store(search.zone_store)
        self.publisher.attach_camera(camera.clock, footprint_tracker)
        self.controller.attach_search(search)

    async def handle_step(self, step: Step) -> None:
        """Pass one output of the search loop to the component that records it."""
        self.monitor.record_progress()
        match step:
            case LoopStatus():
                self.monitor.record_status(step)
            case LookResult() if self.rig:
                self.monitor.record_look(step, self.rig.lens)
            case TrackEvent():
                await self.publisher.publish_event(step)
        self.notifier.notify_change()

    def get_status(self) -> DaemonStatus:
        monitor, pool_health = self.monitor, self.pool.get_health()
        return DaemonStatus(
            camera=self.config.name,
            run=self.publisher.run_id,
            state=monitor.loop_status.state,
            detail=monitor.loop_status.detail,
            paused=self.controller.is_paused,
            problems=self._list_problems(is_worker_ready=pool_health.ready),
            uptime_s=round(time.monotonic() - self._start_time, 1),
            view=View(**monitor.latest_look.frame.pose._asdict()) if monitor.latest_look else None,
            looks=monitor.look_count,
            unanswered=monitor.unanswered_look_count,
            present=self.publisher.count_present_objects(),
            workers=[WorkerStatus(**worker.model_dump()) for worker in pool_health.workers],
            store=self.journal.store.id,
            seq=self.journal.last_seq,
        )

    def _list_problems(self, is_worker_ready: bool) -> list[str]:
        """Return one line per condition that makes the daemon unhealthy."""
        problems = []
        if self.monitor.loop_status.state == "waiting":
            problems.append(self.monitor.loop_status.detail)
        elif not is_worker_ready:
            problems.append("no recognizer worker is up")
        if self.monitor.is_stalled:
            problems.append(f"the search has made no progress for {self.monitor.stall_timeout_s:.0f} s")
        if reason := self.controller.confirmation_reason:
            problems.append(f"{reason}; check the zones, then confirm them")
        if self.controller.search and self.controller.search.is_tracker_full:
            problems.append(
                f"patrol.max_objects ({self.config.patrol.max_objects}) is reached, "
                "so further objects are ignored"
            )
        if store_error := self.journal.last_error:
            problems.append(f"events are not being stored: {store_error}")
        if corruption_summary := self.journal.corruption_summary:
            problems.append(corruption_summary)
        return problems
