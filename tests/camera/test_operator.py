"""An operator's move is never overridden, and our own interrupted move is not mistaken for one."""

import asyncio
import math
from contextlib import suppress

import numpy as np
import pytest

from activesearch.camera.device import MotorPosition
from activesearch.camera.protocol import CameraPreempted, CameraUnavailable
from activesearch.clock import VirtualClock
from activesearch.geometry import Pose, compute_angular_distance
from activesearch.pipeline.search_loop import SearchLoop
from activesearch.planning.settings import SearchSettings
from activesearch.scheduling.settings import PatrolSettings
from activesearch_sim.device.in_process import InProcessDevice
from activesearch_sim.scenes.coast import Coast
from tests.camera.virtual_cameras import (
    OPERATOR_POSITION,
    assert_frame_valid,
    build_spec,
    build_true_calibration,
    create_in_process_camera,
    open_camera,
)
from tests.pipeline.synthetic_scene import FakeRecognizer

ROUTE = [Pose(10, -5), Pose(60, -10, 4), Pose(-40, 2, 2), Pose(-38, 0, 6), Pose(20, -10)]
SMALL_FRAMES = {"width": 192, "height": 108}


class AlarmClock(VirtualClock):
    """A virtual clock that calls `callback(alarm_time)` once, when it passes `alarm_time`."""

    alarm_time, callback = math.inf, None

    async def sleep(self, seconds):
        if self.now() + seconds >= self.alarm_time:
            alarm_time, self.alarm_time = self.alarm_time, math.inf
            self.callback(alarm_time)
        await super().sleep(seconds)


def build_camera(state_directory, *quirks):
    spec = build_spec(*quirks, **SMALL_FRAMES)
    device = InProcessDevice(Coast(), spec, AlarmClock())
    return open_camera(device, build_true_calibration(spec), state_directory), device


async def follow_route(camera):
    for pose in 2 * ROUTE:
        await camera.capture_frame(pose)


async def run_shutdown(camera):
    """Do what the daemon does on SIGTERM, and return the seconds that it took."""
    search_loop = SearchLoop(
        camera, FakeRecognizer(lambda look: []), SearchSettings(), patrol=PatrolSettings(home=(5, -3))
    )
    start_time = camera.clock.now()
    with suppress(CameraPreempted):
        await search_loop.move_home()
    await camera.close()
    return camera.clock.now() - start_time


def assert_head_rests_at(device, expected):
    assert device.head.get_true_position(device.clock.now() + 30) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("seed", range(24))
async def test_operator_move_at_random_time_is_not_overridden(tmp_path, seed):
    """The times cover the test move, moves and focusing. Odd seeds aim along our own direction of travel."""
    camera, device = build_camera(tmp_path)
    rng = np.random.default_rng(seed)
    targets = []

    def send_operator_move(time):
        target = MotorPosition(*rng.uniform((-0.3, 0.3, 0), (0.3, 0.7, 0.8)))
        if seed % 2 and device.head.get_move_start_time(time) is not None:
            end_position = device.head.get_true_position(time + 30)
            halfway = np.add(device.head.get_true_position(time), end_position) / 2
            if abs(halfway - end_position).max() > 0.02:
                target = MotorPosition(*halfway)
        targets.append(target)
        device.head.move_to(time, target[:2], target.zoom)

    device.clock.alarm_time, device.clock.callback = rng.uniform(0.5, 16), send_operator_move
    with pytest.raises(CameraPreempted):
        await follow_route(camera)
    await run_shutdown(camera)
    assert_head_rests_at(device, targets[0])


@pytest.mark.parametrize("seed", range(24))
async def test_shutdown_at_random_time_ends_at_home(tmp_path, seed):
    camera, device = build_camera(tmp_path)
    task = asyncio.create_task(follow_route(camera))
    device.clock.alarm_time = np.random.default_rng(seed).uniform(0, 16)
    device.clock.callback = lambda _: task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await run_shutdown(camera) < 1.5
    assert compute_angular_distance(device.head.get_pose(device.clock.now() + 30), Pose(5, -3)) < 1
    assert device.head.get_true_position(device.clock.now() + 30).zoom == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("delay_s", [0.4, 0.8, 1.2])
async def test_shutdown_does_not_override_operator_who_interrupted_our_move(tmp_path, delay_s):
    camera, device = build_camera(tmp_path)
    await camera.capture_frame(Pose())
    task = asyncio.create_task(camera.capture_frame(Pose(100, -10, 8)))

    def send_operator_move(time):
        device.head.move_to(time, OPERATOR_POSITION[:2], OPERATOR_POSITION.zoom)
        device.clock.alarm_time, device.clock.callback = time + 0.2, lambda _: task.cancel()

    device.clock.alarm_time, device.clock.callback = device.clock.now() + delay_s, send_operator_move
    with pytest.raises(asyncio.CancelledError):
        await task
    await run_shutdown(camera)
    assert_head_rests_at(device, OPERATOR_POSITION)


@pytest.mark.parametrize("has_operator", [False, True])
async def test_retry_after_error_distinguishes_own_move_from_operator(tmp_path, has_operator):
    camera, device = build_camera(tmp_path)
    await camera.capture_frame(Pose())

    def raise_unavailable(_):
        raise CameraUnavailable("connection reset")

    device.clock.alarm_time, device.clock.callback = device.clock.now() + 0.5, raise_unavailable
    with pytest.raises(CameraUnavailable):
        await camera.capture_frame(Pose(150, -10, 8))
    if not has_operator:
        assert_frame_valid(await camera.capture_frame(Pose(10, 0)), device.head)
        return
    device.head.move_to(device.clock.now(), OPERATOR_POSITION[:2], OPERATOR_POSITION.zoom)
    await device.clock.sleep(5)
    with pytest.raises(CameraPreempted):
        await camera.capture_frame(Pose(10, 0))
    assert_head_rests_at(device, OPERATOR_POSITION)


async def test_operator_move_during_stand_back_extends_it(tmp_path):
    camera, device = build_camera(tmp_path)
    await camera.capture_frame(Pose())
    for target in OPERATOR_POSITION, MotorPosition(0.2, 0.5, 0.1):
        device.head.move_to(device.clock.now(), target[:2], target.zoom)
        await device.clock.sleep(10)
        with pytest.raises(CameraPreempted) as error:
            await camera.capture_frame(Pose())
        assert_head_rests_at(device, target)
        await device.clock.sleep(error.value.retry_s - 5)
    await device.clock.sleep(5)
    assert_frame_valid(await camera.capture_frame(Pose()), device.head)


async def test_repeated_stop_at_unadvertised_limit_is_not_an_operator(tmp_path):
    camera, device = build_camera(tmp_path, "tight-limits")
    await camera.capture_frame(Pose())
    await camera.capture_frame(Pose(0, 19, 6))
    await device.clock.sleep(60)
    for pose in Pose(), Pose(10, 18, 3), Pose(-10, 0, 3):
        assert_frame_valid(await camera.capture_frame(pose), device.head)


@pytest.mark.parametrize("target", [OPERATOR_POSITION, MotorPosition(0.05, 0.636, 0)], ids=["far", "near"])
async def test_image_change_detects_operator_when_position_is_not_reported(tmp_path, target):
    camera, device = create_in_process_camera(tmp_path, "nonsense-position")
    await camera.capture_frame(Pose())
    await camera.capture_frame(Pose(2, 0))
    device.head.move_to(device.clock.now(), target[:2], target.zoom)
    await device.clock.sleep(10)
    with pytest.raises(CameraPreempted) as error:
        await camera.capture_frame(Pose(20, 0))
    assert_head_rests_at(device, target)
    await device.clock.sleep(error.value.retry_s)
    assert_frame_valid(await camera.capture_frame(Pose(20, 0)), device.head)
