"""Automatic calibration, rectification, and the calibration file."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from activesearch.camera.autocalibration.procedure import calibrate
from activesearch.camera.calibration import load_calibration, save_calibration
from activesearch.camera.landmarks import Landmarks, measure_displacement
from activesearch.camera.optics import Optics
from activesearch.camera.protocol import CameraUnsupported
from activesearch.clock import VirtualClock
from activesearch.geometry import Lens, Pose
from activesearch_sim.device.in_process import InProcessDevice
from activesearch_sim.scenes.coast import Coast
from activesearch_sim.scenes.rendering import Still
from benchmarks import calibration as calibration_benchmark
from tests.camera.virtual_cameras import build_spec, build_true_calibration, create_in_process_camera

LENS = Lens(384, 216, 60)


async def test_calibration_recovers_spec_with_sway_and_water():
    device, progress_fractions = calibration_benchmark.create_random_device(3, 480), []
    calibration = await calibrate(device, lambda stage, fraction: progress_fractions.append(fraction))
    spec, rig = device.spec, calibration.build_rig()
    assert device.clock.now() < 180
    assert np.mean(calibration_benchmark.measure_aim_errors(device, calibration) < 0.1) >= 0.95
    assert (calibration.pan.scale, calibration.tilt.scale) == pytest.approx(spec.scales, rel=0.02)
    assert calibration.tilt.offset == pytest.approx(spec.offsets[1], abs=0.7)
    assert rig.lens.max_zoom == pytest.approx(spec.max_zoom, rel=0.03)
    assert (calibration.optics.centre_x, calibration.optics.centre_y) == pytest.approx(spec.centre, abs=0.003)
    assert (rig.timing.pan_speed, rig.timing.tilt_speed) == pytest.approx((80, 80), rel=0.15)
    assert calibration.pace.delay_s == pytest.approx(0.3, abs=0.12)
    assert rig.aim_error == pytest.approx(0.2, rel=0.3)
    assert progress_fractions == sorted(progress_fractions)


@pytest.mark.parametrize(
    "scene",
    [Still(np.full((90, 160, 3), 128, np.uint8)), Coast(land_tilt_range=(90.0, 90.0))],
    ids=["blank", "all water"],
)
async def test_scene_without_static_features_is_rejected(scene):
    device = InProcessDevice(scene, build_spec(width=320, height=180), VirtualClock())
    with pytest.raises(CameraUnsupported, match="too little fixed detail"):
        await calibrate(device)
    assert device.clock.now() < 180


@given(
    centre=st.tuples(st.floats(-0.04, 0.04), st.floats(-0.04, 0.04)),
    barrel=st.floats(-0.05, 0.15),
    roll=st.floats(-1, 1),
    aspect=st.floats(0.8, 1.3),
    zoom=st.floats(1, 30),
)
def test_rectified_pixels_match_pinhole_model(centre, barrel, roll, aspect, zoom):
    optics = Optics(
        width=320,
        height=200,
        focal=0.9,
        aspect=aspect,
        centre_x=centre[0],
        centre_y=centre[1],
        barrel=barrel,
        roll=roll,
    )
    lens = optics.build_lens()
    y, x = np.mgrid[:200, :320] + 0.5
    sensor_pixels = optics.rectify(np.dstack([x, y]).astype(np.float32), zoom)
    assert sensor_pixels.shape[:2] == (lens.height, lens.width)
    rows, columns = np.array([0, lens.height // 2, lens.height - 1]), np.array([0, 9, lens.width - 1])
    rays = optics.to_rays(sensor_pixels[rows, columns].astype(float), zoom)
    expected_rays = lens.to_rays(Pose(zoom=zoom), columns + 0.5, rows + 0.5)
    assert (
        np.abs(rays / rays[:, 2:] - expected_rays / expected_rays[:, 2:]).max() * lens.get_focal_length(zoom)
        < 2.5
    )


@given(st.floats(-180, 180), st.floats(-87, 20), st.floats(1, 10))
def test_pose_round_trips_through_motor_position(pan, tilt, zoom):
    calibration = build_true_calibration(build_spec("reversed-axes"))
    assert calibration.to_pose(calibration.to_position(Pose(pan, tilt, zoom))) == pytest.approx(
        (pan, tilt, zoom), abs=1e-6
    )


def render_landmarks(pose, assumed_pose, seed=0):
    """Return the landmarks of a view rendered at `pose`, with rays computed for `assumed_pose`."""
    return Landmarks.from_image(Coast(seed).render(LENS, pose), LENS, assumed_pose)


def test_measure_displacement_returns_angle_or_none():
    old = Landmarks.from_base64(render_landmarks(Pose(), Pose()).to_base64())
    assert measure_displacement(old, render_landmarks(Pose(9, 2), Pose(9, 2))) < 0.05
    assert measure_displacement(old, render_landmarks(Pose(3, 0), Pose())) == pytest.approx(3, abs=0.1)
    assert measure_displacement(old, render_landmarks(Pose(), Pose(), seed=1)) is None
    assert (
        measure_displacement(old, Landmarks.from_image(np.zeros((216, 384, 3), np.uint8), LENS, Pose()))
        is None
    )


def test_transform_direction_uses_landmarks_after_mount_moves(tmp_path):
    save_calibration(
        build_true_calibration(
            build_spec(), id="old", landmarks=render_landmarks(Pose(), Pose()).to_base64()
        ),
        tmp_path,
    )
    camera, _ = create_in_process_camera(
        tmp_path,
        calibration=build_true_calibration(
            build_spec(), id="new", landmarks=render_landmarks(Pose(12, 0), Pose()).to_base64()
        ),
    )
    assert camera.calibration == "new"
    assert camera.transform_direction("old", 100, -20) == pytest.approx((88, -20), abs=0.2)
    assert camera.transform_direction("new", 100, -20) == (100, -20)
    assert camera.transform_direction("../unknown", 0, 0) is None


def test_transform_direction_falls_back_to_motor_positions_unless_axes_flipped(tmp_path):
    save_calibration(build_true_calibration(build_spec(scales=(170.0, 50.0)), id="old"), tmp_path)
    save_calibration(build_true_calibration(build_spec("reversed-axes"), id="flipped"), tmp_path)
    camera, _ = create_in_process_camera(tmp_path)
    assert camera.transform_direction("old", 85, -10) == pytest.approx((90, -7.5))
    assert camera.transform_direction("flipped", 85, -10) is None


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda fields: json.dumps(fields | {"format": 2}), "has format 2; upgrade"),
        (lambda fields: json.dumps(fields)[:100], "corrupt .not JSON"),
        (lambda fields: "[]", "corrupt"),
        (lambda fields: json.dumps(fields | {"zooms": [[0, 1], [1, 0.5]]}), "strictly increasing"),
        (lambda fields: json.dumps(fields | {"landmarks": "AAAA"}), "corrupt"),
        (lambda fields: json.dumps(fields | {"aim_error": float("nan")}), "corrupt .aim_error"),
    ],
)
def test_newer_or_corrupt_file_raises_one_line_error(tmp_path, corrupt_file, message):
    path = save_calibration(build_true_calibration(build_spec()), tmp_path)
    assert load_calibration(tmp_path) == build_true_calibration(build_spec())
    path.write_text(corrupt_file(json.loads(path.read_text())))
    with pytest.raises(CameraUnsupported, match=message) as error:
        load_calibration(tmp_path)
    assert "\n" not in str(error.value)
