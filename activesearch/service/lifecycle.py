"""Starts the daemon's components, runs the search, and shuts everything down."""

import asyncio
import ctypes
import logging
import os
import platform
import signal
import threading
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, aclosing, closing, suppress
from functools import partial

import zmq

from activesearch import systemd
from activesearch.camera.driver import DeviceDriver
from activesearch.camera.protocol import Camera, CameraError, CameraUnsupported
from activesearch.errors import ActiveSearchError
from activesearch.pipeline.outputs import LoopStatus
from activesearch.pipeline.search_loop import SearchLoop
from activesearch.recognize.labels import resolve_labels
from activesearch.recognize.protocol import RecognizerClient
from activesearch.service import event_mapping, monitoring, privacy_metadata, state_lock
from activesearch.service.config import Config
from activesearch.service.control_server import ControlServer
from activesearch.service.daemon import Daemon
from activesearch.service.footprints import FootprintTracker
from activesearch.service.journal import Journal
from activesearch.service.mqtt import MqttBridge
from activesearch.service.web.backend import WebBackend
from activesearch.service.web.server import run_web_server
from activesearch.wire import addresses, sockets
from activesearch.wire.control import MAX_REQUEST_BYTES
from activesearch.wire.events import Event
from activesearch.wire.subscriber import IDLE_TIMEOUT_MS

log = logging.getLogger(__name__)

MOVE_HOME_TIMEOUT_S = 3.0
SHUTDOWN_TIMEOUT_S = 4.5
_SUBSCRIBER_CATCH_UP_S = 1.5 * IDLE_TIMEOUT_MS / 1000
"""The time for which the daemon serves replays after the search has finished."""
_M_ARENA_MAX = -8
"""The `mallopt` parameter of that name in glibc's malloc.h."""

# At most SNDHWM events are queued for a subscriber that stops reading. It replays the rest from the store.
_EVENT_SOCKET_OPTIONS: sockets.SocketOptions = {zmq.SNDHWM: 200, zmq.MAXMSGSIZE: MAX_REQUEST_BYTES}
_CONTROL_SOCKET_OPTIONS: sockets.SocketOptions = {
    zmq.SNDHWM: 4,
    zmq.RCVHWM: 16,
    zmq.MAXMSGSIZE: MAX_REQUEST_BYTES,
}

type _TaskFunction = Callable[[], Coroutine[None, None, None]]


def run_until_signal(config: Config) -> None:
    """Run the daemon until SIGTERM or SIGINT, or until a stop condition of the search holds."""
    _limit_malloc_arenas()
    asyncio.run(_run_with_signal_handlers(config))


async def _run_with_signal_handlers(config: Config) -> None:
    daemon_task = asyncio.create_task(run_daemon(config))

    def request_shutdown() -> None:
        if not daemon_task.cancelling():
            systemd.notify("STOPPING=1")
            log.info("stopping")
            daemon_task.cancel()
            _schedule_forced_exit(SHUTDOWN_TIMEOUT_S)

    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, request_shutdown)
    with suppress(asyncio.CancelledError):
        await daemon_task


def _limit_malloc_arenas() -> None:
    """Use one arena. By default glibc creates one per thread, and each retains memory of freed frames."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _schedule_forced_exit(timeout_s: float) -> None:
    """Exit after `timeout_s`, since a thread in a DNS lookup or in image processing cannot be cancelled.

    This loses no event: each is committed before it is published.
    """

    def force_exit() -> None:
        log.warning("shutdown did not finish within %g s of the signal; exiting now", timeout_s)
        os._exit(0)

    timer = threading.Timer(timeout_s, force_exit)
    timer.daemon = True
    timer.start()


async def run_daemon(config: Config) -> None:
    """Run the daemon until it is cancelled or its search finishes."""
    async with AsyncExitStack() as stack:
        stack.enter_context(state_lock.lock_state_directory(config.state_dir, config.identity))
        journal = stack.enter_context(closing(Journal(config.state_dir, config.store)))
        event_address = config.events.address
        control_address = addresses.get_control_address(event_address)
        event_socket = stack.enter_context(
            sockets.bind(zmq.PUB, event_address, config.events, options=_EVENT_SOCKET_OPTIONS)
        )
        control_socket = stack.enter_context(
            sockets.bind(zmq.ROUTER, control_address, config.events, options=_CONTROL_SOCKET_OPTIONS)
        )
        daemon = Daemon(config, journal, lambda event: event_socket.send_multipart(event.to_frames()))
        control_server = ControlServer(control_socket, daemon)
        await journal.save_metadata(
            privacy_metadata.CONFIGURED_PRIVACY_KEY, privacy_metadata.dump_configured_privacy(config)
        )
        background_tasks: list[_TaskFunction] = [
            journal.run_retention,
            control_server.serve_requests,
            partial(systemd.run_watchdog, partial(_format_systemd_status, daemon)),
        ]
        if config.mqtt:
            background_tasks.append(MqttBridge(config.mqtt, daemon).run)
        if config.web.enabled:
            routes = monitoring.build_routes(daemon, control_server)
            await stack.enter_async_context(
                run_web_server(config.web, config.state_dir, WebBackend(daemon), routes)
            )
        log.info("%s: events on %s, state in %s", config.name, event_address, config.state_dir)
        await _run_tasks(daemon, background_tasks)


async def _run_tasks(daemon: Daemon, background_tasks: list[_TaskFunction]) -> None:
    """Run the search and `background_tasks` concurrently. Cancel the latter when the search finishes."""
    try:
        async with asyncio.TaskGroup() as task_group:
            tasks = [task_group.create_task(task_function()) for task_function in background_tasks]
            await _run_search(daemon)
            await asyncio.sleep(_SUBSCRIBER_CATCH_UP_S)
            for task in tasks:
                task.cancel()
    except* (ActiveSearchError, OSError) as errors:
        raise errors.exceptions[0] from None


def _format_systemd_status(daemon: Daemon) -> str | None:
    """Return the line for `systemctl status`, or None during a stall, which suspends the watchdog pings."""
    if daemon.monitor.is_stalled:
        return None
    status = daemon.get_status()
    detail = "; ".join(status.problems) or f"{status.looks} looks"
    return f"{status.state}: {detail}"


async def _run_search(daemon: Daemon) -> None:
    async with AsyncExitStack() as stack:
        camera = await _open_camera(daemon)
        stack.push_async_callback(_close_camera, camera)
        await daemon.handle_step(LoopStatus("waiting", "no recognizer worker is up yet"))
        recognizer = await stack.enter_async_context(daemon.pool)
        search = await _prepare_search(daemon, camera, recognizer)
        await daemon.handle_step(LoopStatus("paused" if daemon.controller.is_paused else "searching"))
        stack.push_async_callback(_move_home, search)
        async for step in await stack.enter_async_context(aclosing(search.run_steps())):
            await daemon.handle_step(step)


async def _prepare_search(daemon: Daemon, camera: Camera, recognizer: RecognizerClient) -> SearchLoop:
    """Create the search loop from the stored state, and attach it to `daemon`."""
    config, journal = daemon.config, daemon.journal
    target_labels = resolve_labels(recognizer.needs, config.search.targets)
    present_events = await journal.run_in_store_thread(journal.store.read_present_events)
    # A purge must not run after the search has read the state directory and before it is attached.
    async with daemon.controller.state_lock:
        search = await asyncio.to_thread(_create_search, config, camera, recognizer, present_events)
        footprint_tracker = await asyncio.to_thread(FootprintTracker, camera.rig.lens, present_events)
        daemon.attach_search(search, camera, footprint_tracker, target_labels)
    return search


def _create_search(
    config: Config, camera: Camera, recognizer: RecognizerClient, present_events: list[Event]
) -> SearchLoop:
    """Tracks are restored only from `present_events`, so a crash neither loses nor repeats `object.new`."""
    search = SearchLoop(
        camera,
        recognizer,
        config.search,
        camera_name=config.name,
        state_directory=config.state_dir,
        patrol=config.patrol,
        zones=config.zones,
    )
    search.restore_tracks(event_mapping.to_track_event(event, camera.clock) for event in present_events)
    return search


async def _open_camera(daemon: Daemon) -> Camera:
    """Open the camera, retrying without limit while the error may be transient."""
    config = daemon.config
    while True:
        try:
            return await config.driver.open_camera(config.camera, config.state_dir)
        except CameraError as error:
            # A device driver opens only its calibration file, which `calibrate` cannot write while this runs.
            if isinstance(error, CameraUnsupported) and isinstance(config.driver, DeviceDriver):
                raise
            await daemon.handle_step(LoopStatus("waiting", str(error)))
            await asyncio.sleep(error.retry_s)


async def _close_camera(camera: Camera) -> None:
    with suppress(CameraError):
        await camera.close()


async def _move_home(search: SearchLoop) -> None:
    with suppress(CameraError, TimeoutError):
        async with asyncio.timeout(MOVE_HOME_TIMEOUT_S):
            await search.move_home()
