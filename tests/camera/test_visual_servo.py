"""`VisualServoCamera`, for heads without absolute moves."""

import pytest

from activesearch.camera.autocalibration.procedure import calibrate
from activesearch.clock import VirtualClock
from activesearch.geometry import Pose
from activesearch_sim.device.in_process import InProcessDevice
from activesearch_sim.scenes.coast import Coast
from tests.camera.virtual_cameras import build_spec, open_camera


async def test_small_zoom_is_applied(tmp_path):
    device = InProcessDevice(Coast(), build_spec("no-absolute"), VirtualClock())
    camera = open_camera(device, await calibrate(device), tmp_path)
    for zoom in 1.21, 1.0, 1.08:
        frame = await camera.capture_frame(Pose(0, 0, zoom))
        assert frame.pose.zoom == pytest.approx(zoom)
        assert device.head.get_pose(device.last_capture_time).zoom == pytest.approx(zoom, rel=0.05)
