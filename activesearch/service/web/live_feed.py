"""The WebSocket feed of the operator's page.

The feed consists of named JSON *parts*, which all clients share and which are updated only while a client is
connected. A client requests each update with an empty message, and receives the parts that have changed since
its last one. Nothing is queued, so a slow client skips updates and never receives an outdated privacy mask.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from aiohttp import web
from pydantic_core import to_json

from activesearch.clock import wait_until_set
from activesearch.errors import ActiveSearchError
from activesearch.service.web.access_control import AccessControl, build_error_response
from activesearch.service.web.backend import SearchSnapshot, WebBackend
from activesearch.service.web.live_renderer import LiveRenderer
from activesearch.service.web.object_queries import ObjectQueries
from activesearch.zones.zone import Zone

log = logging.getLogger(__name__)

MAX_CLIENTS = 100
MIN_UPDATE_INTERVAL_S = 0.4
MAX_UPDATE_INTERVAL_S = 2.0
"""Updates double as heartbeats, so this must stay below `FEED_TIMEOUT_MS` in static/api.js."""
TARGET_CPU_FRACTION = 0.01
"""The update interval is chosen so that the feed uses about this fraction of one core."""
_CPU_TIME_PER_CLIENT_S = 0.0002
_CLIENT_TIMEOUT_S = 60
_PART_NAMES = ("state", "site", "objects", "panorama", "heat_map", "look")


class LiveFeed:
    def __init__(self, backend: WebBackend, queries: ObjectQueries, access_control: AccessControl) -> None:
        self._backend = backend
        self._queries = queries
        self._access_control = access_control
        self._client_count = 0
        self._parts: dict[str, bytes] = {}
        self._rendered_zones: Sequence[Zone] | None = None
        """The zones under which `_parts` were built."""
        self._objects_version = ""
        """The version at which the part `objects` was built."""
        self._renderer: LiveRenderer | None = None
        self._render_error = ""
        self._arrival_times: dict[str, float] = {}
        """The Unix times of the latest `look` and the latest `wide` frame."""
        self._state_changed = asyncio.Event()
        self._update_requested = asyncio.Event()
        self._parts_updated = asyncio.Event()

    def request_update(self) -> None:
        """Update the parts now, without waiting for the update interval."""
        self._state_changed.set()
        self._update_requested.set()

    async def handle_websocket(self, request: web.Request) -> web.StreamResponse:
        """Serve one client until it disconnects or its session ends."""
        if self._client_count >= MAX_CLIENTS:
            return build_error_response(503, f"the limit of {MAX_CLIENTS} open pages is reached")
        socket = web.WebSocketResponse(
            compress=False, max_msg_size=64, receive_timeout=_CLIENT_TIMEOUT_S, timeout=1
        )
        await socket.prepare(request)
        self._client_count += 1
        if self._client_count == 1:
            self.request_update()
        try:
            with suppress(ConnectionError, TimeoutError):
                await self._send_updates(request, socket)
        finally:
            self._client_count -= 1
        return socket

    async def run(self) -> None:
        """Update the parts until cancelled. After an exception, log it once and restart."""
        logged_error = ""
        while True:
            try:
                await self._run_updates()
            except* Exception as errors:
                if repr(errors.exceptions[0]) != logged_error:
                    log.exception("the live feed failed and is restarted")
                logged_error = repr(errors.exceptions[0])
            self._clear_parts()
            await asyncio.sleep(MAX_UPDATE_INTERVAL_S)

    async def _send_updates(self, request: web.Request, socket: web.WebSocketResponse) -> None:
        sent_parts: dict[str, bytes] = {}
        async for _ in socket:
            while not (changed_parts := self._get_changed_parts(sent_parts)):
                await self._parts_updated.wait()
            if not self._access_control.is_authorized(request):
                return
            sent_parts |= changed_parts
            members = b",".join(b'"%s":%s' % (name.encode(), part) for name, part in changed_parts.items())
            async with asyncio.timeout(_CLIENT_TIMEOUT_S):
                await socket.send_frame(b"{%s}" % members, web.WSMsgType.TEXT)

    def _get_changed_parts(self, sent_parts: dict[str, bytes]) -> dict[str, bytes]:
        """Return the parts that differ from `sent_parts`, or none if they were built under other zones."""
        if self._rendered_zones is not self._backend.get_snapshot().all_zones:
            return {}
        return {name: part for name, part in self._parts.items() if sent_parts.get(name) is not part}

    def _clear_parts(self) -> None:
        self._parts, self._renderer, self._objects_version = {}, None, ""

    async def _run_updates(self) -> None:
        async with asyncio.TaskGroup() as task_group:
            task_group.create_task(self._monitor_changes())
            while True:
                if not self._client_count:
                    self._clear_parts()
                    await self._update_requested.wait()
                self._state_changed.clear()
                self._update_requested.clear()
                render_cpu_s = await self._update_parts() if self._client_count else 0.0
                interval_s = self._compute_update_interval(render_cpu_s)
                await wait_until_set(self._update_requested, interval_s)
                await wait_until_set(self._state_changed, MAX_UPDATE_INTERVAL_S - interval_s)

    def _compute_update_interval(self, render_cpu_s: float) -> float:
        cpu_time_s = render_cpu_s + self._client_count * _CPU_TIME_PER_CLIENT_S
        return min(max(cpu_time_s / TARGET_CPU_FRACTION, MIN_UPDATE_INTERVAL_S), MAX_UPDATE_INTERVAL_S)

    async def _monitor_changes(self) -> None:
        """Signal each state change. Record when frames arrive, since their times use the camera's clock."""
        initial = self._backend.get_snapshot()
        previous_look, previous_wide_looks, previous_status = None, initial.wide_looks, initial.loop_status
        revision = None
        while True:
            revision = await self._backend.wait_for_change(revision)
            snapshot = self._backend.get_snapshot()
            status = snapshot.loop_status
            if snapshot.latest_look is not previous_look:
                self._arrival_times["look"] = time.time()
            if snapshot.wide_looks is not previous_wide_looks:
                self._arrival_times["wide"] = time.time()
            if status != previous_status and "paused" in (status.state, previous_status.state):
                self.request_update()
            previous_look, previous_wide_looks, previous_status = (
                snapshot.latest_look,
                snapshot.wide_looks,
                status,
            )
            self._state_changed.set()

    async def _update_parts(self) -> float:
        """Replace `_parts` atomically. Return the CPU time of rendering, in seconds."""
        snapshot, objects_version = self._backend.get_snapshot(), self._backend.objects_version
        parts, arrival_times = dict(self._parts), dict(self._arrival_times)
        if not parts or snapshot.all_zones is not self._rendered_zones:
            parts = dict.fromkeys(_PART_NAMES, b"null") | {"site": to_json(self._build_site_part(snapshot))}
            self._renderer, self._objects_version = None, ""
        if self._renderer is None and snapshot.rig and snapshot.all_zones is not None:
            self._renderer = LiveRenderer(self._backend, snapshot.rig, snapshot.all_zones)
        image_parts, render_cpu_s = await asyncio.to_thread(self._render_images, snapshot)
        if objects_version != self._objects_version:
            with suppress(ActiveSearchError):  # `/api/objects` reports store errors to the page.
                parts["objects"] = to_json(await self._queries.get_map_objects())
        state_part = to_json(self._build_state_part(objects_version, arrival_times))
        self._parts = parts | image_parts | {"state": state_part}
        self._rendered_zones, self._objects_version = snapshot.all_zones, objects_version
        self._parts_updated.set()
        self._parts_updated.clear()
        return render_cpu_s

    def _render_images(self, snapshot: SearchSnapshot) -> tuple[dict[str, bytes], float]:
        """Return the image parts that have changed, and the CPU time used, in seconds."""
        start_time, render_error, image_parts = time.thread_time(), "", {}
        try:
            if self._renderer:
                image_parts = self._renderer.render_changed_parts(snapshot.wide_looks, snapshot.latest_look)
        except Exception as error:  # The status and the pause button must keep working without images.
            render_error = f"the page's images cannot be rendered: {error!r}"
            if render_error != self._render_error:
                log.exception("the page's images cannot be rendered")
        self._render_error = render_error
        return image_parts, time.thread_time() - start_time

    def _build_site_part(self, snapshot: SearchSnapshot) -> dict[str, Any]:
        return {
            "lens": snapshot.rig and asdict(snapshot.rig.lens),
            "north": snapshot.north,
            "targets": snapshot.target_labels,
            "config_zones": snapshot.config_zones,
            "operator_zones": snapshot.operator_zones,
            "privacy_version": self._backend.privacy_version,
        }

    def _build_state_part(self, objects_version: str, arrival_times: dict[str, float]) -> dict[str, Any]:
        status = self._backend.get_status()
        return dict(status) | {
            "problems": [*status.problems, self._render_error] if self._render_error else status.problems,
            "workers": self._backend.get_worker_health(),
            "confirmation_reason": self._backend.get_snapshot().confirmation_reason,
            "now": time.time(),
            "arrival_times": arrival_times,
            "version": objects_version,
        }
