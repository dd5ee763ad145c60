"""Virtual cameras for tests, in process or served over SOAP, and their ground-truth calibrations."""

import math
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from activesearch.camera.calibration import Axis, Calibration, save_calibration
from activesearch.camera.device import MotorPosition
from activesearch.camera.factory import create_camera
from activesearch.camera.optics import Optics
from activesearch.camera.settings import DeviceSettings
from activesearch.camera.timing import CameraTiming
from activesearch.clock import VirtualClock
from activesearch.geometry import Lens, Pose, compute_angular_distance
from activesearch_onvif.device import OnvifDevice
from activesearch_onvif.settings import OnvifSettings
from activesearch_sim.device.in_process import InProcessDevice
from activesearch_sim.device.quirks import parse_quirks
from activesearch_sim.device.server import VirtualCamera
from activesearch_sim.device.specification import CameraSpec
from activesearch_sim.scenes.coast import Coast

PASSWORD = "p@ss#w%41rd/ :é&<"
TOUR = [Pose(10, -5), Pose(20, -8, 8), Pose(22, -8, 8), Pose(-5, 2, 3), Pose(60, -10)]
OPERATOR_POSITION = MotorPosition(-0.4, 0.3, 0.2)
"""The target of a simulated operator's move. It is far from every pose in `TOUR`."""


def build_spec(*quirks, **overrides):
    """Return a low-resolution `CameraSpec` with the named `quirks` and field `overrides`."""
    default_spec = CameraSpec(width=384, height=216, max_zoom=10, centre=(0.0, 0.0))
    return replace(default_spec, **overrides).with_quirks(parse_quirks(quirks))


def build_true_calibration(spec, **overrides):
    """Return the error-free calibration of `spec`, with field `overrides`."""
    max_zoom_position = 0.6 if "zoom-limit" in spec.quirks else 0.75 if "digital-zoom" in spec.quirks else 1
    zoom_positions = np.linspace(0, max_zoom_position, 20).tolist()
    pan_axis, tilt_axis = (
        Axis(scale=scale, offset=offset, low=max(offset - abs(scale), min_deg), high=offset + abs(scale))
        for scale, offset, min_deg in zip(spec.scales, spec.offsets, (-360, -87), strict=True)
    )
    width = 2 * round(spec.width * 0.41) if "odd-profiles" in spec.quirks else spec.width
    focal_length, latencies = Lens(1, 1, spec.hfov).get_focal_length(), spec.latencies
    tolerance = 0.011 if "coarse-position" in spec.quirks else 0.002
    fields = {
        "id": "true",
        "made": datetime(2000, 1, 1, tzinfo=UTC),
        "model": "virtual",
        "turning": "absolute",
        "zooming": "absolute",
        "pan": pan_axis,
        "tilt": tilt_axis,
        "zooms": [(position, spec.compute_magnifications(position)[0]) for position in zoom_positions],
        "aim_error": spec.aim_error,
        "optics": Optics(width=width, height=spec.height, focal=focal_length, aspect=spec.width / width),
        "pace": CameraTiming(
            speeds=spec.speeds,
            command_s=latencies.command_s + 0.15,
            delay_s=latencies.stream_s,
            focus_s=latencies.focus_s - 0.05,
            refocus_s=latencies.focus_s - 0.05,
            tolerance=None if "nonsense-position" in spec.quirks else tolerance,
            endless=spec.has_endless_pan,
        ),
    }
    return Calibration(**fields | overrides)


def open_camera(device, calibration, state_directory, **settings):
    """Save `calibration` in `state_directory`, and return a camera for `device` that uses it."""
    save_calibration(calibration, state_directory)
    return create_camera(device, state_directory, DeviceSettings(**settings))


def create_in_process_camera(state_directory, *quirks, scene=None, calibration=None, **spec_overrides):
    """Return (camera, device) on a virtual clock. `calibration` defaults to the true one."""
    spec = build_spec(*quirks, **spec_overrides)
    device = InProcessDevice(scene or Coast(), spec, VirtualClock())
    return open_camera(device, calibration or build_true_calibration(spec), state_directory), device


@asynccontextmanager
async def serve_camera(
    *quirks, spec=None, clock=None, rtsp=None, tls=None, camera_password=PASSWORD, **settings
):
    """Yield (`OnvifDevice`, the `VirtualCamera` that it connects to). `clock` defaults to a virtual one."""
    clock, spec = clock or VirtualClock(), spec or build_spec(*quirks)
    async with VirtualCamera(Coast(), spec, clock, password=camera_password, rtsp=rtsp, tls=tls) as server:
        default_settings = {"address": server.address, "password": camera_password}
        device = OnvifDevice(OnvifSettings(**default_settings | settings), clock)
        try:
            yield device, server
        finally:
            await device.close()


def assert_frame_valid(frame, head, pan_origin_deg=0.0, time_offset_s=0.0):
    """Assert that `frame` was captured at rest, in focus, and within its `pose_error_bound`."""
    capture_time = frame.time + time_offset_s
    true_pose = head.get_pose(capture_time)
    assert head.get_move_start_time(capture_time) is None
    assert head.get_blur(capture_time) < 0.25
    true_pose = true_pose._replace(pan=true_pose.pan - pan_origin_deg)
    assert compute_angular_distance(true_pose, frame.pose) < frame.pose_error_bound
    assert math.isclose(true_pose.zoom, frame.pose.zoom, rel_tol=0.1)


def correlate_with_scene(frame, lens, pose, scene=None):
    """Return the correlation between `frame` and a noise-free rendering of `scene` at `pose`."""
    expected_image = (scene or Coast()).render(lens, pose)
    return float(np.corrcoef(expected_image.ravel(), frame.image.ravel())[0, 1])
