"""Settling, registration and drift correction in `CalibratedCamera`, on the virtual clock."""

import numpy as np
import pytest

from activesearch.camera.landmarks import Landmarks, measure_displacement
from activesearch.camera.protocol import CameraPreempted, CameraUnsupported, CaptureFailed
from activesearch.geometry import Lens, Pose, compute_angular_distance
from activesearch_sim.scenes.coast import Coast
from activesearch_sim.scenes.rendering import Still
from tests.camera.virtual_cameras import (
    OPERATOR_POSITION,
    TOUR,
    assert_frame_valid,
    build_spec,
    build_true_calibration,
    correlate_with_scene,
    create_in_process_camera,
)

NARROW_LAND_TILT_RANGE = -3.4, 3.4


def sample_zoomed_poses(count, seed=0, tilt_range=(-12, 12)):
    rng = np.random.default_rng(seed)
    return [Pose(rng.uniform(-25, 25), rng.uniform(*tilt_range), rng.uniform(2, 10)) for _ in range(count)]


async def test_registration_error_is_far_below_aim_error(tmp_path):
    camera, device = create_in_process_camera(tmp_path, aim_error=0.5)
    wide_frame = await camera.capture_frame(Pose())
    wide_frame_offset = np.subtract(device.head.get_pose(device.last_capture_time), wide_frame.pose)[:2]
    for pose in sample_zoomed_poses(8):
        frame = await camera.capture_frame(pose)
        error = np.hypot(
            *(np.subtract(device.head.get_pose(device.last_capture_time), frame.pose)[:2] - wide_frame_offset)
        )
        assert error < min(frame.registration_error, 0.1)


@pytest.mark.parametrize("sway", [0.0, 0.05])
async def test_pose_error_bound_holds_for_unregistered_water_and_sky(tmp_path, sway):
    camera, device = create_in_process_camera(
        tmp_path, scene=Coast(land_tilt_range=NARROW_LAND_TILT_RANGE), sway=sway
    )
    assert_frame_valid(await camera.capture_frame(Pose()), device.head)
    for pose in [
        *sample_zoomed_poses(5, tilt_range=(-14, -10)),
        *sample_zoomed_poses(3, tilt_range=(10, 14)),
    ]:
        frame = await camera.capture_frame(pose._replace(zoom=max(pose.zoom, 5)))
        assert_frame_valid(frame, device.head)
        assert (
            frame.registration_error >= 2 * camera.rig.aim_error
            or compute_angular_distance(frame.pose, pose) < frame.pose_error_bound
        )
        assert pose.tilt > 0 or frame.registration_error >= 2 * camera.rig.aim_error


async def test_textureless_scene_settles_by_calibrated_timing(tmp_path):
    camera, device = create_in_process_camera(tmp_path, scene=Still(np.full((90, 160, 3), 128, np.uint8)))
    for pose in TOUR:
        assert_frame_valid(await camera.capture_frame(pose), device.head)


async def test_drift_is_corrected(tmp_path):
    camera, device = create_in_process_camera(
        tmp_path, aim_error=0.02, calibration=build_true_calibration(build_spec(aim_error=0.2))
    )
    await camera.capture_frame(Pose())
    device.head.mount_offset = 0.6, -0.5
    errors_deg = []
    for pose in sample_zoomed_poses(14):
        await camera.capture_frame(pose)
        errors_deg.append(compute_angular_distance(device.head.get_pose(device.last_capture_time), pose))
    assert errors_deg[0] > 0.7
    assert errors_deg[-1] < 0.3


async def test_mount_shift_shows_in_wide_frames_despite_sector_without_landmarks(tmp_path):
    class CalmSea(Coast):
        def render(self, lens, pose, time=0.0):
            image = super().render(lens, pose, time)
            return np.full_like(image, 90) if pose.tilt < -30 else image

    camera, device = create_in_process_camera(tmp_path, scene=CalmSea())
    before = await camera.capture_frame(Pose())
    device.head.mount_offset = 7.0, 0.0
    for _ in range(3):
        await camera.capture_frame(Pose(0, -50))
        after = await camera.capture_frame(Pose())
        assert compute_angular_distance(after.pose, Pose()) < 0.8
        old, new = (
            Landmarks.from_image(frame.image, camera.rig.lens, frame.pose) for frame in (before, after)
        )
        assert measure_displacement(old, new) == pytest.approx(7, abs=0.8)


@pytest.mark.parametrize("quirks", [(), ("nonsense-position",)])
@pytest.mark.parametrize("calibrated_with_delay", [True, False])
@pytest.mark.parametrize("land_tilt_range", [(-90.0, 90.0), NARROW_LAND_TILT_RANGE])
async def test_no_stale_frame_with_two_second_stream_delay(
    tmp_path, quirks, calibrated_with_delay, land_tilt_range
):
    calibration = None if calibrated_with_delay else build_true_calibration(build_spec(*quirks))
    camera, device = create_in_process_camera(
        tmp_path, "long-delay", *quirks, scene=Coast(land_tilt_range=land_tilt_range), calibration=calibration
    )
    for pose in [*TOUR[:4], Pose(-5.3, 2, 3), Pose(0, -12, 9), Pose(9, -12, 9)]:
        frame = await camera.capture_frame(pose)
        assert device.last_capture_time > device.head.get_final_stop_time()
        assert device.head.get_blur(device.last_capture_time) < 0.25
        assert (
            compute_angular_distance(device.head.get_pose(device.last_capture_time), frame.pose)
            < frame.pose_error_bound
        )


async def test_no_stale_frame_after_stream_delay_increases(tmp_path):
    camera, device = create_in_process_camera(tmp_path)
    await camera.capture_frame(Pose())
    device.spec = build_spec("long-delay")
    for pose in TOUR[1:]:
        await camera.capture_frame(pose)
        assert compute_angular_distance(device.head.get_pose(device.last_capture_time), pose) < 1
        assert device.head.get_blur(device.last_capture_time) < 0.25


@pytest.mark.parametrize("next_pose", [Pose(15, -5, 4), Pose()], ids=["moving", "staying"])
async def test_frozen_stream_is_detected_and_reopened(tmp_path, next_pose):
    camera, device = create_in_process_camera(tmp_path)
    await camera.capture_frame(Pose())
    device.sensor.frozen_image = device.sensor.render_image(device.clock.now())
    start_time = device.clock.now()

    async def capture_until_failure():
        while True:
            await camera.capture_frame(next_pose)
            assert next_pose == Pose()  # The frozen image is valid only for this view.

    with pytest.raises(CaptureFailed, match="frozen"):
        await capture_until_failure()
    assert device.clock.now() - start_time < 9
    assert_frame_valid(await camera.capture_frame(next_pose), device.head)


async def test_stream_frozen_during_move_fails_capture(tmp_path):
    camera, device = create_in_process_camera(tmp_path)
    await camera.capture_frame(Pose())
    device.sensor.frozen_image = Coast().render(Lens(384, 216, 60), Pose(20, 0))
    with pytest.raises(CaptureFailed, match="frozen"):
        await camera.capture_frame(Pose(40, 0))


async def test_capture_waits_for_slow_focus(tmp_path):
    camera, device = create_in_process_camera(tmp_path, "slow-focus")
    await camera.capture_frame(Pose())
    start_time = device.clock.now()
    frame = await camera.capture_frame(Pose(5, 0, 10))
    assert device.clock.now() - start_time > 8.5
    assert correlate_with_scene(frame, camera.rig.lens, device.head.get_pose(device.last_capture_time)) > 0.97


@pytest.mark.parametrize("move_delay_s", [-3.0, 0.8, 1.5], ids=["before", "moving", "focusing"])
async def test_external_move_suspends_commands(tmp_path, move_delay_s):
    camera, device = create_in_process_camera(tmp_path)
    await camera.capture_frame(Pose())
    await device.clock.sleep(5 * (move_delay_s < 0))
    if move_delay_s < 0:
        device.head.inject_external_move(device.clock.now() + move_delay_s, OPERATOR_POSITION)
    else:
        move_to = device.move_to

        async def move_to_with_interruption(*target):
            await move_to(*target)
            device.head.inject_external_move(device.clock.now() + move_delay_s, OPERATOR_POSITION)
            device.move_to = move_to

        device.move_to = move_to_with_interruption
    with pytest.raises(CameraPreempted, match="another client") as error:
        await camera.capture_frame(Pose(70, -10))
    command_count = len(device.head.command_log)
    await device.clock.sleep(error.value.retry_s - 1)
    with pytest.raises(CameraPreempted):
        await camera.capture_frame(Pose())
    assert len(device.head.command_log) == command_count
    await device.clock.sleep(1)
    assert_frame_valid(await camera.capture_frame(Pose(70, -10)), device.head)


async def test_frame_has_actual_pose_when_head_stops_at_limit(tmp_path):
    camera, device = create_in_process_camera(tmp_path, "tight-limits")
    await camera.capture_frame(Pose())
    frame = await camera.capture_frame(Pose(0, 19, 6))
    assert frame.pose.tilt == pytest.approx(11.75, abs=0.7)
    assert_frame_valid(frame, device.head)


@pytest.mark.parametrize(
    ("quirks", "min_duration_s", "max_duration_s"), [((), 1, 2.5), (("hard-stop",), 5, 7)]
)
async def test_move_across_pan_seam_takes_predicted_time(tmp_path, quirks, min_duration_s, max_duration_s):
    camera, device = create_in_process_camera(tmp_path, *quirks)
    await camera.capture_frame(Pose(175, 0))
    start_time = device.clock.now()
    assert_frame_valid(await camera.capture_frame(Pose(-175, 0)), device.head)
    assert min_duration_s < device.clock.now() - start_time < max_duration_s
    assert min_duration_s < camera.rig.compute_look_time(Pose(175, 0), Pose(-175, 0)) < max_duration_s
    assert_frame_valid(await camera.capture_frame(Pose(180, 0)), device.head)


async def test_changed_image_flip_raises_unsupported(tmp_path):
    camera, _ = create_in_process_camera(
        tmp_path, "reversed-axes", calibration=build_true_calibration(build_spec())
    )
    with pytest.raises(CameraUnsupported, match=r"wrong way.*calibrate"):
        await camera.capture_frame(Pose(0, -20))


async def test_changed_image_size_raises_unsupported(tmp_path):
    camera, _ = create_in_process_camera(
        tmp_path, calibration=build_true_calibration(build_spec(width=640, height=360))
    )
    with pytest.raises(CameraUnsupported, match="now 384×216, not 640×360"):
        await camera.capture_frame(Pose())


async def test_idle_time_between_captures_is_under_three_percent(tmp_path):
    camera, device = create_in_process_camera(tmp_path)
    await camera.capture_frame(Pose())
    await camera.capture_frame(Pose(1, 1, 2))
    first_index, start_time = len(device.head.command_log), device.clock.now()
    for pose in sample_zoomed_poses(12):
        await camera.capture_frame(pose)
    assert sum(idle_s for _, idle_s in list(device.head.command_log)[first_index:]) < 0.03 * (
        device.clock.now() - start_time
    )


async def test_repeated_pose_sends_no_move(tmp_path):
    camera, device = create_in_process_camera(tmp_path)
    first_frame = await camera.capture_frame(Pose(5, 0))
    command_count, start_time = len(device.head.command_log), device.clock.now()
    assert (await camera.capture_frame(Pose(5, 0))).time > first_frame.time
    assert device.clock.now() - start_time < 0.4
    assert len(device.head.command_log) == command_count
