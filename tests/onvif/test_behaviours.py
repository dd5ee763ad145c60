"""The ONVIF driver against every quirk of the virtual camera, over SOAP, on the virtual clock."""

import pytest

from activesearch.camera.autocalibration import zoom_curve
from activesearch.camera.autocalibration.procedure import calibrate
from activesearch.camera.device import MotorPosition
from activesearch.camera.protocol import (
    CameraError,
    CameraPreempted,
    CameraUnavailable,
    CameraUnsupported,
)
from activesearch.geometry import Pose, compute_angular_distance
from activesearch_sim.device.quirks import QUIRKS
from tests.camera.virtual_cameras import (
    TOUR,
    assert_frame_valid,
    build_spec,
    build_true_calibration,
    open_camera,
    serve_camera,
)

EXPECTED_ERRORS = {
    "no-absolute": "no longer offers this kind of move",
    "absolute-ignored": "ignores moves",
    "plain-token": "plain_token = true",
    "stale-snapshots": "frozen or stale",
    "view-only": "may not move the camera",
}
"""The error that each quirk raises on a camera that was calibrated without it."""


@pytest.mark.parametrize("quirk", QUIRKS)
async def test_quirk_yields_valid_frames_or_specific_error(quirk, tmp_path):
    async with serve_camera(quirk) as (device, virtual_camera):
        camera = open_camera(device, build_true_calibration(virtual_camera.spec), tmp_path)
        if quirk in EXPECTED_ERRORS:
            with pytest.raises(CameraError, match=EXPECTED_ERRORS[quirk]):
                await camera.capture_frame(TOUR[0])
        for pose in [] if quirk in EXPECTED_ERRORS else TOUR[:3]:
            frame = await camera.capture_frame(pose)
            assert_frame_valid(frame, virtual_camera.head)
            assert compute_angular_distance(frame.pose, pose) < 1
        assert virtual_camera.clock.now() < 90
        assert virtual_camera.call_counts["RelativeMove"] == virtual_camera.call_counts["ContinuousMove"] == 0


async def calibrate_and_verify(device, virtual_camera, state_directory):
    """Calibrate, assert that captures reach their target poses, and return the calibration and rig."""
    calibration = await calibrate(device)
    camera, pan_origin_deg = open_camera(device, calibration, state_directory), None
    for pose in TOUR[:2]:
        frame = await camera.capture_frame(pose._replace(zoom=min(pose.zoom, camera.rig.lens.max_zoom)))
        if pan_origin_deg is None:
            pan_origin_deg = virtual_camera.head.get_pose(frame.time).pan - frame.pose.pan
        assert_frame_valid(
            frame,
            virtual_camera.head,
            pan_origin_deg,
            time_offset_s=calibration.pace.delay_s - virtual_camera.spec.latencies.stream_s,
        )
        assert compute_angular_distance(frame.pose, pose) < 1.2
    return calibration, camera.rig


async def test_calibration_measures_scales_signs_and_pixel_aspect(tmp_path):
    quirks = "offset-axes", "reversed-axes", "degree-space", "linear-zoom", "odd-profiles", "fov-move-zooms"
    async with serve_camera(*quirks, "stuck-moving", "parks") as (device, virtual_camera):
        calibration, rig = await calibrate_and_verify(device, virtual_camera, tmp_path)
    assert (calibration.pan.scale, calibration.tilt.scale) == pytest.approx((-175, -47.5), rel=0.02)
    assert calibration.tilt.offset == pytest.approx(-22.5, abs=0.5)
    assert calibration.to_pose(MotorPosition(zoom=0.5)).zoom == pytest.approx(5.5, rel=0.03)
    assert calibration.optics.aspect == pytest.approx(1 / 0.82, rel=0.02)
    assert not rig.limits.endless


async def test_calibration_measures_optical_zoom_limit_hard_stop_and_position_resolution(tmp_path):
    quirks = "digital-zoom", "hard-stop", "odd-ranges", "coarse-position", "no-move-status", "tight-limits"
    async with serve_camera(*quirks) as (device, virtual_camera):
        calibration, rig = await calibrate_and_verify(device, virtual_camera, tmp_path)
    assert rig.lens.max_zoom == pytest.approx(10, rel=0.2)
    assert "digital zoom" in calibration.notes[0]
    assert not rig.limits.endless
    assert calibration.pace.tolerance >= 0.01


async def test_optical_zoom_limit_is_found_when_first_digital_step_measures_as_optical(monkeypatch):
    measure_detail_gain, threshold = zoom_curve._measure_detail_gain, zoom_curve._MIN_OPTICAL_DETAIL_GAIN
    digital_gains = []

    def overestimate_first_digital_gain(*arguments):
        gain = measure_detail_gain(*arguments)
        if gain >= 1.5 * threshold:
            return gain
        digital_gains.append(gain)
        return 1.05 * threshold if len(digital_gains) == 1 else gain

    monkeypatch.setattr(zoom_curve, "_measure_detail_gain", overestimate_first_digital_gain)
    async with serve_camera("digital-zoom", "tight-limits") as (device, _):
        calibration = await calibrate(device)
    _, max_zoom = calibration.zooms[-1]
    assert max_zoom == pytest.approx(10, rel=0.2)


async def test_calibration_measures_stream_delay_without_position_reports(tmp_path):
    quirks = "nonsense-position", "long-delay", "nadir-flip", "zoom-limit", "frozen-moves"
    async with serve_camera(*quirks) as (device, virtual_camera):
        calibration, rig = await calibrate_and_verify(device, virtual_camera, tmp_path)
    assert calibration.pace.tolerance is None
    assert 2 <= calibration.pace.delay_s < 2.6
    assert rig.limits.tilt[0] == -87
    assert rig.lens.max_zoom == pytest.approx(virtual_camera.spec.compute_magnifications(0.6)[0], rel=0.03)


async def test_relative_moves_are_used_when_absolute_moves_are_ignored(tmp_path):
    quirks = "absolute-ignored", "reversed-axes", "odd-relative-zoom"
    async with serve_camera(*quirks) as (device, virtual_camera):
        calibration, _ = await calibrate_and_verify(device, virtual_camera, tmp_path)
    assert (calibration.turning, calibration.zooming) == ("relative", "continuous")
    assert calibration.pan.scale == pytest.approx(-180, rel=0.02)
    assert "AbsoluteMove is not used" in calibration.notes[0]


async def test_visual_servo_positions_coasting_camera_with_continuous_moves(tmp_path):
    quirks = "no-absolute", "relative-runs-on", "coasts", "whole-timeouts"
    async with serve_camera(*quirks) as (device, virtual_camera):
        calibration, _ = await calibrate_and_verify(device, virtual_camera, tmp_path)
        assert calibration.turning == "continuous"
        assert calibration.pan.coast == pytest.approx(3, abs=0.6)
        assert "RelativeMove is not used" in calibration.notes[0]

        # After an external move it relocalizes. On a black image it cannot, and raises an error.
        pan_origin_deg = virtual_camera.head.get_pose(virtual_camera.clock.now()).pan - TOUR[1].pan
        virtual_camera.head.inject_external_move(virtual_camera.clock.now(), MotorPosition(0.5, 0.55, 0))
        await virtual_camera.clock.sleep(200)
        camera = open_camera(device, calibration, tmp_path)
        frame = await camera.capture_frame(Pose(-30, 0))
        assert (
            compute_angular_distance(virtual_camera.head.get_pose(frame.time), Pose(pan_origin_deg - 30, 0))
            < 4
        )
        virtual_camera.sensor.frozen_image = 0 * virtual_camera.render_image(0)
        with pytest.raises(CameraError, match="steered by landmarks"):
            await camera.capture_frame(Pose(10, 0))
        assert virtual_camera.head.get_move_start_time(virtual_camera.clock.now() + 1) is None


async def test_calibration_reports_stale_snapshots():
    async with serve_camera(spec=build_spec("stale-snapshots", width=320, height=180)) as (device, _):
        with pytest.raises(CameraUnsupported, match="images are stale"):
            await calibrate(device)


async def test_relative_move_is_not_resent_after_lost_reply():
    async with serve_camera("drops-reply") as (device, virtual_camera):
        await device.connect()
        with pytest.raises(CameraUnavailable, match="connection lost"):
            await device.move_by(0.1, 0)
        final_position = virtual_camera.head.get_true_position(virtual_camera.clock.now() + 10)
        assert final_position.pan == pytest.approx(0.1)


async def test_continuous_move_times_out_without_stop_command():
    async with serve_camera() as (device, virtual_camera):
        await device.connect()
        await device.move_continuous(MotorPosition(pan=0.3))
        assert virtual_camera.head.get_move_start_time(virtual_camera.clock.now() + 1) is not None
        assert virtual_camera.head.get_move_start_time(virtual_camera.clock.now() + 4) is None


@pytest.mark.parametrize(("quirk", "pause_s"), [("parks", 20), ("operator", 0)])
async def test_frames_have_correct_pose_during_external_moves(quirk, pause_s, tmp_path):
    async with serve_camera(quirk) as (device, virtual_camera):
        camera = open_camera(device, build_true_calibration(virtual_camera.spec), tmp_path, stand_back_s=10)
        outcomes = []
        await virtual_camera.clock.sleep(30)
        for pose in [*TOUR, *TOUR[:2]]:
            try:
                assert_frame_valid(await camera.capture_frame(pose), virtual_camera.head)
                outcomes.append("frame")
                await virtual_camera.clock.sleep(pause_s)
            except CameraError as error:
                outcomes.append(type(error))
                await virtual_camera.clock.sleep(error.retry_s)
    assert "frame" in outcomes[outcomes.index(CameraPreempted) :]
