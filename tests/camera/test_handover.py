"""A few trials of `benchmarks.camera_handover`: the real daemon, and a camera served over SOAP."""

import asyncio

import pytest

from activesearch.camera.device import MotorPosition
from activesearch.geometry import compute_angular_distance
from benchmarks import camera_handover as handover

pytestmark = pytest.mark.realtime


async def wait_for_zoom(harness, camera):
    """Return just after the daemon has sent a command that zooms in."""
    head, clock = camera.head, camera.clock
    await handover.wait_until(
        lambda: (
            head.get_true_position(clock.now() + 30).zoom > head.get_true_position(clock.now()).zoom + 0.3
        ),
        harness,
    )


async def test_sigterm_during_move_leaves_camera_at_home():
    async with handover.create_site([]) as (harness, camera, _):
        harness.launch(handover.ENVIRONMENT)
        await wait_for_zoom(harness, camera)
        await asyncio.sleep(0.1)
        assert await asyncio.to_thread(harness.stop) == 0
        pose = camera.head.get_pose(camera.clock.now() + 30)
    assert compute_angular_distance(pose, handover.HOME) < handover.HOME_TOLERANCE_DEGREES
    assert pose.zoom == pytest.approx(1, abs=0.01)


async def test_operator_move_during_ours_is_not_overridden():
    """The operator's target lies between the ends of our move, as a stop at a limit would."""
    async with handover.create_site([]) as (harness, camera, operator):
        harness.launch(handover.ENVIRONMENT, camera={"stand_back_s": 60})
        await wait_for_zoom(harness, camera)
        ends = [camera.head.get_true_position(camera.clock.now() + offset_s) for offset_s in (0, 30)]
        target = MotorPosition(*((start + end) / 2 for start, end in zip(*ends, strict=True)))
        await operator.move_to(target[:2], target.zoom)
        await asyncio.sleep(4)
        assert await asyncio.to_thread(harness.stop) == 0
        assert camera.head.get_true_position(camera.clock.now() + 30) == pytest.approx(target, abs=1e-3)
