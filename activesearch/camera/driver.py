"""Builds a complete camera driver from a `Device` implementation."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from activesearch.camera.device import Device
from activesearch.camera.protocol import Camera, CheckResult, Driver
from activesearch.camera.settings import DeviceSettings


@dataclass(frozen=True)
class DeviceDriver[C: DeviceSettings](Driver[C]):
    """A driver that exposes its `Device`, which `activesearch calibrate` requires."""

    create_device: Callable[[C], Device] = field(kw_only=True)


def build_device_driver[C: DeviceSettings](
    settings_model: type[C],
    create_device: Callable[[C], Device],
    discover: Callable[[], Awaitable[list[str]]] | None = None,
) -> DeviceDriver[C]:
    """Return the value for an `activesearch.cameras` entry point.

    `create_device` receives the `[camera]` section, validated as `settings_model`.
    """
    # The imports are deferred so that commands that only read the config do not load OpenCV and SciPy.

    async def open_camera(settings: C, state_directory: Path) -> Camera:
        from activesearch.camera.factory import create_camera

        return create_camera(create_device(settings), state_directory, settings)

    def diagnose_camera(settings: C, state_directory: Path) -> AsyncIterator[CheckResult]:
        from activesearch.camera.diagnostics import run_camera_checks

        return run_camera_checks(create_device(settings), state_directory, settings)

    return DeviceDriver(settings_model, open_camera, diagnose_camera, discover, create_device=create_device)
