"""Repeated captures at one pose read the stream, and never give a frame a stale pose."""

import numpy as np
import pytest

from activesearch.camera.device import MotorPosition
from activesearch.camera.landmarks import Landmarks
from activesearch.camera.protocol import CameraPreempted, CameraUnavailable
from activesearch.geometry import Pose, compute_separation
from activesearch_sim.scenes.coast import Coast
from tests.camera.virtual_cameras import (
    OPERATOR_POSITION,
    assert_frame_valid,
    build_spec,
    build_true_calibration,
    create_in_process_camera,
    open_camera,
    serve_camera,
)

WIDE, ZOOMED = Pose(5, -2), Pose(8, -1, 5)
QUIRKS = {
    "position": (),
    "coarse": ("coarse-position",),
    "delayed": ("long-delay",),
    "no-position": ("nonsense-position",),
    "image-guided": ("nonsense-position",),
}
for_each_camera = pytest.mark.parametrize("kind", QUIRKS)
for_each_pose = pytest.mark.parametrize("pose", [WIDE, ZOOMED], ids=["wide", "zoomed"])


class ChangingCoast:
    """`Coast`, with `modify_image(image, time)` applied to each rendering."""

    is_animated = True

    def __init__(self):
        self._coast, self.modify_image = Coast(), lambda image, time: image

    def render(self, lens, pose, time=0.0):
        return self.modify_image(self._coast.render(lens, pose).copy(), time)


def create_camera(state_directory, kind, scene=None, **spec_overrides):
    calibration = None
    if kind == "image-guided":
        spec = build_spec(*QUIRKS[kind])
        lens = build_true_calibration(spec).optics.build_lens()
        landmarks = Landmarks.from_image(Coast().render(lens, Pose()), lens, Pose())
        calibration = build_true_calibration(spec, turning="relative").with_landmarks(landmarks)
    return create_in_process_camera(
        state_directory, *QUIRKS[kind], scene=scene, calibration=calibration, **spec_overrides
    )


def compute_corner_error(frame, lens, true_pose):
    """Return the largest error in degrees of the direction that `frame.pose` gives a frame corner."""
    corners = np.array([0, lens.width, 0, lens.width]), np.array([0, 0, lens.height, lens.height])
    directions = *lens.to_directions(frame.pose, *corners), *lens.to_directions(true_pose, *corners)
    return compute_separation(*directions).max()


@for_each_camera
@for_each_pose
async def test_stream_has_constant_pose_and_frame_interval(tmp_path, monkeypatch, kind, pose):
    camera, device = create_camera(tmp_path, kind, fps=12)
    first_frame = await camera.capture_frame(pose)
    command_count = len(device.head.command_log)
    monkeypatch.delattr(Landmarks, "from_image")
    frames = [await camera.capture_frame(pose) for _ in range(15)]
    assert {frame.pose for frame in frames} == {first_frame.pose}
    assert np.diff([frame.time for frame in frames]).mean() == pytest.approx(0.2, abs=0.01)
    assert frames[-1].time == pytest.approx(device.last_capture_time)
    assert len(device.head.command_log) == command_count


@pytest.mark.parametrize("quirks", [(), ("slow-snapshots",)], ids=["fast", "slow"])
async def test_snapshots_are_read_as_a_stream(tmp_path, quirks):
    async with serve_camera(*quirks) as (device, _):
        camera = open_camera(device, build_true_calibration(build_spec(*quirks)), tmp_path)
        frames = [await camera.capture_frame(WIDE) for _ in range(8)]
        assert len({frame.pose for frame in frames}) == 1
        assert np.median(np.diff([frame.time for frame in frames])) == pytest.approx(
            3 if quirks else 0.2, rel=0.2
        )


@for_each_camera
@for_each_pose
@pytest.mark.parametrize("step", [(0.2, 0, 0), (0.0004, 0, 0), (0, 0, 0.003)], ids=["jump", "creep", "zoom"])
async def test_no_frame_has_stale_pose_after_operator_move(tmp_path, kind, pose, step):
    camera, device = create_camera(tmp_path, kind)
    for _ in range(3):
        await camera.capture_frame(pose)
    position = device.head.get_true_position(device.clock.now())

    async def capture_while_operator_moves():
        for step_count in range(1, 100):
            target = MotorPosition(*np.add(position, np.multiply(step, min(step_count, 0.2 / max(step)))))
            if device.head.get_move_start_time(device.clock.now()) is None and not device.head.is_busy(
                device.clock.now()
            ):
                device.head.move_to(device.clock.now(), target[:2], target.zoom)
            frame = await camera.capture_frame(pose)
            true_pose = device.head.get_pose(device.last_capture_time)
            assert compute_corner_error(frame, camera.rig.lens, true_pose) < frame.pose_error_bound

    with pytest.raises(CameraPreempted):
        await capture_while_operator_moves()


async def test_move_away_and_back_between_captures_is_not_shown(tmp_path):
    camera, device = create_camera(tmp_path, "delayed", scene=Coast(land_tilt_range=(-80, -79)))
    await camera.capture_frame(ZOOMED)
    position = device.head.get_true_position(device.clock.now())
    for pan in position.pan + 0.02, position.pan:
        await device.clock.sleep(2)
        device.head.move_to(device.clock.now(), (pan, position.tilt), position.zoom)
    await device.clock.sleep(1)
    assert_frame_valid(await camera.capture_frame(ZOOMED), device.head)


async def test_image_reveals_operator_before_position_report_does(tmp_path):
    camera, device = create_camera(tmp_path, "position")
    for _ in range(2):
        await camera.capture_frame(WIDE)
    head, report_time = device.head, device.clock.now() + 1.5
    old_position, get_reported_position = (
        head.get_reported_position(device.clock.now()),
        head.get_reported_position,
    )
    head.get_reported_position = lambda time: (
        old_position if time < report_time else get_reported_position(time)
    )
    head.move_to(device.clock.now(), OPERATOR_POSITION[:2], OPERATOR_POSITION.zoom)

    async def capture_frames():
        while device.clock.now() < report_time + 1:
            frame = await camera.capture_frame(WIDE)
            assert (
                compute_corner_error(frame, camera.rig.lens, head.get_pose(frame.time))
                < frame.pose_error_bound
            )

    with pytest.raises(CameraPreempted):
        await capture_frames()


@pytest.mark.parametrize("kind", ["position", "no-position"])
async def test_large_moving_object_and_fading_light_do_not_end_stream(tmp_path, kind):
    scene = ChangingCoast()
    camera, device = create_camera(tmp_path, kind, scene)
    texture = np.random.default_rng(0).integers(0, 255, (30, 16, 3), np.uint8).repeat(8, 0).repeat(8, 1)

    def add_object_and_dim(image, time):
        left = round(20 * time) % (image.shape[1] - texture.shape[1])
        image[:, left : left + texture.shape[1]] = texture[: len(image)]
        return (image * max(1 - time / 40, 0.2)).astype(np.uint8)

    await camera.capture_frame(WIDE)
    scene.modify_image = add_object_and_dim
    start_time = device.clock.now()
    frames = [await camera.capture_frame(WIDE) for _ in range(75)]
    assert len({frame.pose for frame in frames}) == 1
    assert device.clock.now() - start_time < 15.5


@pytest.mark.parametrize("covered_fraction", [0.5, 1.0], ids=["people", "crowd"])
async def test_moving_objects_delay_neither_settling_nor_stream(tmp_path, covered_fraction):
    scene = ChangingCoast()
    camera, _ = create_camera(tmp_path, "position", scene)
    await camera.capture_frame(WIDE)
    texture = np.random.default_rng(0).integers(0, 255, (20, 40, 3), np.uint8).repeat(12, 0).repeat(12, 1)

    def add_objects(image, time):
        height, width = round(covered_fraction * len(image)), image.shape[1]
        image[:height] = np.roll(texture, round(150 * time), axis=1)[:height, :width]
        return image

    scene.modify_image = add_objects
    start_time = camera.clock.now()
    frames = [await camera.capture_frame(ZOOMED) for _ in range(11)]
    assert len({frame.pose for frame in frames}) == 1
    assert camera.clock.now() - start_time < camera.rig.compute_look_time(WIDE, ZOOMED) + 10 * 0.2 + 1.2


async def test_brief_occlusion_is_not_an_operator_without_position_reports(tmp_path):
    scene = ChangingCoast()
    camera, device = create_camera(tmp_path, "no-position", scene)
    first_frame = await camera.capture_frame(WIDE)
    end_time = device.clock.now() + 1.5
    scene.modify_image = lambda image, time: image[::-1] if time < end_time else image
    frame = await camera.capture_frame(WIDE)
    assert (frame.pose, frame.time >= end_time) == (first_frame.pose, True)


async def test_long_wide_stream_is_registered_again(tmp_path):
    camera, device = create_camera(tmp_path, "position")
    first_frame = await camera.capture_frame(WIDE)
    assert (await camera.capture_frame(WIDE)).pose is first_frame.pose
    await device.clock.sleep(61)
    frame = await camera.capture_frame(WIDE)
    assert frame.pose is not first_frame.pose
    assert frame.pose == pytest.approx(first_frame.pose, abs=0.05)


async def test_stream_recovers_from_lost_connection(tmp_path, monkeypatch):
    camera, device = create_camera(tmp_path, "position")
    await camera.capture_frame(WIDE)

    async def raise_unavailable():
        raise CameraUnavailable("connection reset")

    with monkeypatch.context() as patch:
        patch.setattr(device, "get_position", raise_unavailable)
        with pytest.raises(CameraUnavailable):
            await camera.capture_frame(WIDE)
    assert_frame_valid(await camera.capture_frame(WIDE), device.head)
