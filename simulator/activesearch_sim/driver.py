"""The `sim` camera driver."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import Field

from activesearch.camera.protocol import CheckResult, Driver
from activesearch.clock import RealClock
from activesearch.errors import ActiveSearchError
from activesearch.geometry import Pose
from activesearch.settings import ConfigPath, Settings
from activesearch_sim.ideal_camera import IdealCamera, TimingPreset, build_rig
from activesearch_sim.scenes import rendering, warehouse

_MAX_FRAME_INTERVAL_S = 5.0
"""In seconds of camera time."""


class SimSettings(Settings):
    """A simulated camera."""

    image: ConfigPath | None = None
    """The scene: an image or a video. By default, the demo's generated racking with QR tags."""
    hfov: float = Field(60.0, ge=1, le=360)
    """The scene's horizontal field of view in degrees, up to 150; or 360 for an equirectangular panorama."""
    sensor_width: int = Field(640, ge=64, le=4096)
    """The width of its frames, in pixels."""
    max_zoom: float | None = Field(None, ge=1, le=100)
    """The maximum zoom. By default, the zoom at which one scene pixel spans two frame pixels."""
    timing: TimingPreset = "typical"
    """The preset for its motor speeds and settling time."""
    aim_error: float = Field(0.0, ge=0, le=5)
    """The standard deviation of the aim error per axis, in degrees."""
    speed: float = Field(1.0, gt=0, le=10_000)
    """The rate of its clock, as a multiple of real time. Above 1, the interval between frames at rest grows
    in proportion, to at most 5 s of camera time."""
    seed: int = Field(0, ge=0)
    """Seeds the aim error and the demo scene."""


class ScaledClock:
    """A clock that runs at `speed` times real time."""

    def __init__(self, speed: float) -> None:
        self._speed, self._start_time, self._start_utc = speed, time.monotonic(), datetime.now(UTC)

    def now(self) -> float:
        return (time.monotonic() - self._start_time) * self._speed

    def utc(self) -> datetime:
        return self._start_utc + timedelta(seconds=self.now())

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds / self._speed)


def _create_camera(settings: SimSettings) -> IdealCamera:
    scene: rendering.Scene
    if settings.image:
        scene = rendering.load_scene(settings.image, settings.hfov)
    else:
        scene = rendering.Still(warehouse.generate_scene(settings.seed)[0], warehouse.HFOV)
    rig = build_rig(scene, settings.sensor_width, settings.max_zoom, settings.timing, settings.aim_error)
    if settings.speed > 1:  # Keep the real-time frame rate, or reading the stream would saturate a core.
        frame_interval_s = min(settings.speed * rig.timing.frame_interval_s, _MAX_FRAME_INTERVAL_S)
        rig = replace(rig, timing=replace(rig.timing, frame_interval_s=frame_interval_s))
    clock = RealClock() if settings.speed == 1 else ScaledClock(settings.speed)
    return IdealCamera(scene, rig, clock, settings.seed)


async def _open_camera(settings: SimSettings, state_directory: Path) -> IdealCamera:
    return await asyncio.to_thread(_create_camera, settings)


async def _diagnose(settings: SimSettings, state_directory: Path) -> AsyncIterator[CheckResult]:
    start_time = time.monotonic()
    try:
        camera = await _open_camera(settings, state_directory)
    except ActiveSearchError as error:
        yield CheckResult("scene", False, str(error), time.monotonic() - start_time)
        return
    lens = camera.rig.lens
    detail = f"{lens.width}×{lens.height} frames, {lens.hfov:g}° wide, zoom to {lens.max_zoom:g}×"
    yield CheckResult("scene", True, detail, time.monotonic() - start_time)
    start_time = time.monotonic()
    await camera.capture_frame(Pose(zoom=lens.max_zoom))
    yield CheckResult("move", True, f"zoomed to {lens.max_zoom:g}×", time.monotonic() - start_time)


DRIVER = Driver(SimSettings, _open_camera, _diagnose)
