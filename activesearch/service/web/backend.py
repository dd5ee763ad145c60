"""The interface between the web layer and the daemon. No other module in `web` imports `Daemon`."""

from collections.abc import Sequence
from dataclasses import dataclass

from activesearch.camera.protocol import Frame
from activesearch.geometry import Pose, Rig
from activesearch.pipeline.outputs import LookResult, LoopStatus
from activesearch.planning.policy import PriorityMap
from activesearch.recognize.health import WorkerHealth
from activesearch.scheduling import sectors
from activesearch.service.daemon import Daemon
from activesearch.service.history import ObjectHistory
from activesearch.wire.control import ControlRequest, DaemonStatus
from activesearch.wire.events import Event
from activesearch.zones.zone import Zone

_SESSION_SALT_KEY = "web_session_salt"


@dataclass(frozen=True)
class SearchSnapshot:
    """The search's state at one instant. An unchanged field is the same object in the next snapshot."""

    loop_status: LoopStatus
    latest_look: LookResult | None
    wide_looks: Sequence[LookResult]
    rig: Rig | None
    """None until the search has started."""
    north: float | None
    target_labels: tuple[str, ...]
    all_zones: Sequence[Zone] | None
    """None until the search has started."""
    config_zones: Sequence[Zone]
    operator_zones: Sequence[Zone]
    confirmation_reason: str


class WebBackend:
    """Use it from the event loop's thread, except where a method permits any thread."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    # Live state

    def get_status(self) -> DaemonStatus:
        return self._daemon.get_status()

    def get_worker_health(self) -> list[WorkerHealth]:
        return self._daemon.pool.get_health().workers

    def get_snapshot(self) -> SearchSnapshot:
        daemon, search = self._daemon, self._daemon.controller.search
        return SearchSnapshot(
            loop_status=daemon.monitor.loop_status,
            latest_look=daemon.monitor.latest_look,
            wide_looks=daemon.monitor.wide_looks,
            rig=daemon.rig,
            north=daemon.config.north,
            target_labels=daemon.target_labels,
            all_zones=search.zone_store.all_zones if search else None,
            config_zones=search.zone_store.config_zones if search else (),
            operator_zones=search.zone_store.operator_zones if search else (),
            confirmation_reason=daemon.controller.confirmation_reason,
        )

    async def wait_for_change(self, last_revision: int | None) -> int:
        """Wait until the daemon's revision differs from `last_revision`, and return it."""
        return await self._daemon.notifier.wait_for_change(last_revision)

    # Rendering. Any thread may call these once the search has started.

    def compute_sector_views(self, rig: Rig, zones: Sequence[Zone]) -> Sequence[Pose]:
        return sectors.compute_sector_layout(rig, self._daemon.config.patrol, zones).views

    def get_priority_map(self) -> PriorityMap | None:
        return self._daemon.controller.require_search().get_priority_map()

    def mask_frame(self, frame: Frame) -> Frame:
        return self._daemon.controller.require_search().mask_frame(frame)

    # Stored objects

    @property
    def history(self) -> ObjectHistory:
        """Pass its events through `filter_events` before sending them."""
        return self._daemon.history

    @property
    def last_seq(self) -> int:
        return self._daemon.journal.last_seq

    @property
    def privacy_version(self) -> str:
        """Changes whenever images that a client has already loaded may need more masking."""
        return self._daemon.privacy_filter.version

    @property
    def objects_version(self) -> str:
        """Changes whenever a list of objects may change, except through retention."""
        run_id, feedback_count = self._daemon.publisher.run_id, self._daemon.controller.feedback_count
        return f"{run_id}.{self.last_seq}.{feedback_count}.{self.privacy_version}"

    async def filter_events(self, events: Sequence[Event]) -> list[Event]:
        """Return `events` as the privacy zones permit them to be sent now."""
        return await self._daemon.privacy_filter.filter_for_output(events)

    async def read_crop(self, seq: int) -> bytes:
        """Return the masked JPEG of event `seq`, or b"" if the event is not stored or is redacted."""
        if (stored_event := await self._daemon.journal.read_stored_event(seq)) is None:
            return b""
        [event] = await self.filter_events([stored_event])
        return b"" if event.redacted else event.crop

    # Commands. See `SearchController`.

    async def execute_command(self, request: ControlRequest) -> None:
        await self._daemon.controller.execute_command(request)

    async def edit_zones(self, removed_zone: Zone | None, added_zone: Zone | None) -> None:
        await self._daemon.controller.edit_zones(removed_zone, added_zone)

    async def apply_feedback(self, object_id: str, is_target: bool) -> None:
        await self._daemon.controller.apply_feedback(object_id, is_target)

    # Sessions

    @property
    def store_id(self) -> str:
        return self._daemon.journal.store.id

    def load_session_salt(self) -> str:
        """Read the store directly, so call it only before the daemon's tasks start."""
        return str(self._daemon.journal.store.get_metadata(_SESSION_SALT_KEY) or "")

    async def save_session_salt(self, session_salt: str) -> None:
        await self._daemon.journal.save_metadata(_SESSION_SALT_KEY, session_salt)
