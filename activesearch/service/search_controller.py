"""Executes the operator's commands: pause, look, zone edits, confirmation, feedback and purge."""

import asyncio
import logging

from activesearch.errors import ActiveSearchError, InputError
from activesearch.geometry import wrap_angle
from activesearch.pipeline.purge import purge_private_data
from activesearch.pipeline.search_loop import SearchLoop
from activesearch.service import event_mapping, purge
from activesearch.service.change_notifier import ChangeNotifier
from activesearch.service.config import Config
from activesearch.service.history import ObjectHistory
from activesearch.service.journal import Journal
from activesearch.service.privacy_filter import PrivacyFilter
from activesearch.service.search_monitor import SearchMonitor
from activesearch.wire.control import ControlRequest, PurgeResult
from activesearch.zones.zone import Zone

log = logging.getLogger(__name__)

_PAUSED_KEY = "paused"


class ZoneConflictError(InputError):
    """The zone to remove is not one of the operator's zones."""


class SearchController:
    """Owns the search loop and the pause flag. Use it from the event loop's thread only."""

    def __init__(
        self,
        config: Config,
        journal: Journal,
        privacy_filter: PrivacyFilter,
        monitor: SearchMonitor,
        notifier: ChangeNotifier,
    ) -> None:
        self._config = config
        self._journal = journal
        self._privacy_filter = privacy_filter
        self._monitor = monitor
        self._notifier = notifier
        self.search: SearchLoop | None = None
        """None until the camera is open and a worker is ready."""
        self.is_paused = bool(journal.store.get_metadata(_PAUSED_KEY))
        self.feedback_count = 0
        self.state_lock = asyncio.Lock()
        """Hold it to read and then rewrite the zones or the state directory's files."""

    @property
    def confirmation_reason(self) -> str:
        """Why the zones await confirmation, or "" if they do not."""
        return self.search.zone_store.confirmation_reason if self.search else ""

    def attach_search(self, search: SearchLoop) -> None:
        self.search = search
        if self.is_paused:
            search.pause()

    def require_search(self) -> SearchLoop:
        """Return the search loop, or raise `ActiveSearchError` if it has not started."""
        if self.search is None:
            raise ActiveSearchError(f"the search has not started: {self._monitor.loop_status.detail}")
        return self.search

    async def execute_command(self, request: ControlRequest) -> None:
        """Execute one of the commands that the control socket and the web API share."""
        match request.command:
            case "status":
                pass
            case "pause" | "resume":
                await self.set_paused(request.command == "pause")
            case "confirm":
                await self.confirm_zones()
            case "look":
                pan = request.pan if request.bearing is None else self._convert_bearing(request.bearing)
                self.request_look(pan or 0.0, request.tilt or 0.0)
            case _:
                raise InputError(f"the command {request.command!r} is available only on the control socket")

    async def set_paused(self, is_paused: bool) -> None:
        """Pause or resume the search. The flag persists across restarts."""
        self.is_paused = is_paused
        if self.search and is_paused:
            self.search.pause()
        elif self.search:
            self.search.resume()
        self._notifier.notify_change()
        await self._journal.save_metadata(_PAUSED_KEY, is_paused)

    def request_look(self, pan: float, tilt: float) -> None:
        """Queue a cue in the direction `pan`, `tilt`, in degrees."""
        if self.is_paused:
            raise InputError("the camera is paused; resume it first")
        self.require_search().add_cue(wrap_angle(pan), tilt)

    async def edit_zones(self, removed_zone: Zone | None, added_zone: Zone | None) -> None:
        """Remove an operator's zone, add one, or replace one at the same index."""
        search = self.require_search()
        async with self.state_lock:
            zones = list(search.zone_store.operator_zones)
            if removed_zone and removed_zone not in zones:
                raise ZoneConflictError("the zone is defined in the config, or another client has changed it")
            index = zones.index(removed_zone) if removed_zone else len(zones)
            zones[index : index + 1] = [added_zone] if added_zone else []
            try:
                await search.replace_zones(list(dict.fromkeys(zones)))
            finally:
                self._notifier.notify_change()

    async def confirm_zones(self) -> None:
        """Accept the zones after the mount has moved, which lets the search continue."""
        search = self.require_search()
        async with self.state_lock:
            if not search.zone_store.confirmation_reason:
                return
            # Only a new calibration relates the directions of stored events to the mount's new position.
            latest_event = await self._journal.read_latest_event()
            if latest_event and latest_event.calibration == search.zone_store.calibration_id:
                await self._privacy_filter.increment_mount_epoch()
            self._monitor.clear_looks()
            search.confirm_zones()
            self._notifier.notify_change()

    async def apply_feedback(self, object_id: str, is_target: bool) -> None:
        """Store whether `object_id` is a true target or a false positive, and update the site memory."""
        search = self.require_search()
        latest_event = await ObjectHistory(self._journal).save_feedback(object_id, is_target)
        search.apply_feedback(event_mapping.to_track_event(latest_event), is_target)
        self.feedback_count += 1
        self._notifier.notify_change()

    async def purge_private_data(self) -> PurgeResult:
        """Erase from the state directory all data from inside the privacy zones."""
        async with self.state_lock:
            gate = self._privacy_filter.gate
            if self._journal.last_error:
                raise ActiveSearchError(f"nothing was purged: {self._journal.last_error}")
            result = await purge.purge_events(self._journal, gate)
            if self.search:
                await self.search.purge_private_data()
            else:
                await asyncio.to_thread(purge_private_data, self._config.state_dir, gate.privacy)
        self._privacy_filter.record_purge()
        log.info("purged %d events", result.event_count)
        self._notifier.notify_change()
        return result

    def _convert_bearing(self, bearing: float) -> float:
        """Return the pan of `bearing`, which is in degrees clockwise from north."""
        if self._config.north is None:
            raise InputError(f"bearing={bearing:g} needs `north` in the config; set it, or give a pan")
        return bearing - self._config.north
