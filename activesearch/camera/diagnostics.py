"""The camera steps of `activesearch check`."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from activesearch.camera.autocalibration.capability_probe import MOVE_NAMES, probe_device
from activesearch.camera.calibration import load_calibration
from activesearch.camera.device import Device
from activesearch.camera.factory import create_camera
from activesearch.camera.landmarks import Landmarks
from activesearch.camera.protocol import CameraError, CaptureFailed, CheckResult
from activesearch.camera.settings import DeviceSettings
from activesearch.errors import ActiveSearchError
from activesearch.geometry import Pose, compute_angular_distance, to_angles

_FRAME_RATE_WINDOW_S = 1
_CLUSTER_MIN_COSINE = 0.95
"""Landmarks within this cosine (18°) of a direction count towards its density."""


async def run_camera_checks(
    device: Device, state_directory: Path, settings: DeviceSettings
) -> AsyncIterator[CheckResult]:
    """Yield the result of each step, and close `device`. Stop at a failure: each step needs the previous."""
    steps: dict[str, Callable[[], Awaitable[str]]] = {
        "login": lambda: _check_login(device),
        "stream": lambda: _check_stream(device),
        "move": lambda: _check_moves(device),
        "calibration": lambda: _check_calibration(device, state_directory, settings),
    }
    try:
        for name, run_step in steps.items():
            start_time = device.clock.now()
            try:
                detail = await run_step()
            except ActiveSearchError as error:
                yield CheckResult(name, False, str(error), device.clock.now() - start_time)
                return
            yield CheckResult(name, True, detail, device.clock.now() - start_time)
    finally:
        with suppress(CameraError):
            await device.stop()
        await device.close()


async def _check_login(device: Device) -> str:
    capabilities = await device.connect()
    move_names = ", ".join(MOVE_NAMES[mode] for mode in capabilities.pan_tilt_modes)
    return f"{capabilities.model}, which offers {move_names or 'no moves'}"


async def _check_stream(device: Device) -> str:
    first = last = await device.read_image(device.clock.now())
    image_count = 0
    while last.time < first.time + _FRAME_RATE_WINDOW_S:
        last = await device.read_image(last.time)
        image_count += 1
    height, width = last.image.shape[:2]
    return f"{width}×{height}, {image_count / (last.time - first.time):.1f} frames per second"


async def _check_moves(device: Device) -> str:
    probe = await probe_device(device)
    return "; ".join([f"{MOVE_NAMES[probe.controller.pan_tilt_mode]} moves the image", *probe.notes])


async def _check_calibration(device: Device, state_directory: Path, settings: DeviceSettings) -> str:
    """Capture a frame where the calibration's landmarks are densest, and report the pointing error."""
    camera, calibration = create_camera(device, state_directory, settings), load_calibration(state_directory)
    reference, lens = calibration.reference_landmarks, camera.rig.lens
    rays = reference.rays[::4]
    densest_ray = rays[((rays @ rays.T) > _CLUSTER_MIN_COSINE).sum(1).argmax()] if len(rays) else [0, 0, 1]
    pose = camera.rig.limits.clamp(Pose(*map(float, to_angles(np.asarray(densest_ray)))))
    try:
        frame = await camera.capture_frame(pose)
    except CaptureFailed as error:
        raise CaptureFailed(
            f"{error}; if the mount or the camera's settings changed, run `activesearch calibrate`"
        ) from None
    landmarks = await asyncio.to_thread(Landmarks.from_image, frame.image, lens, frame.pose)
    summary = (
        f"{calibration.id} of {calibration.made:%Y-%m-%d}: "
        f"{lens.hfov:.1f}° wide, zoom to {lens.max_zoom:.1f}×"
    )
    if landmarks.estimate_rotation_to(reference.select_near(pose, lens.hfov)) is None:
        return f"{summary}; too few landmarks still match to measure the pointing error"
    return f"{summary}; pointing error {compute_angular_distance(frame.pose, pose):.2f}°"
