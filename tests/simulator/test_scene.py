import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from activesearch.clock import VirtualClock
from activesearch.errors import InputError
from activesearch.geometry import Lens, Pose, compute_separation
from activesearch_sim.ideal_camera import IdealCamera, build_rig
from activesearch_sim.scenes.rendering import BORDER_COLOUR, Panorama, Still, Video, load_scene

LENS = Lens(320, 180, 60, 10)
offsets = st.floats(-0.3, 0.3)


def draw_dot(shape, x, y):
    image = np.zeros((*shape, 3), np.uint8)
    image[y - 5 : y + 5, x - 5 : x + 5, 2] = 255
    return image


def find_dot(frame):
    moments = cv2.moments(cv2.subtract(frame[..., 2], frame[..., 0]))
    return moments["m10"] / moments["m00"] + 0.5, moments["m01"] / moments["m00"] + 0.5


@given(st.integers(40, 1460), st.integers(40, 810), st.floats(1, 10), offsets, offsets)
def test_still_renders_point_at_projected_position(x, y, zoom, pan_offset, tilt_offset):
    still = Still(draw_dot((851, 1501), x, y), 70)
    pan, tilt = map(float, still.lens.to_directions(Pose(), x, y))
    pose = Pose(pan + pan_offset * 50 / zoom, tilt + tilt_offset * 25 / zoom, zoom)
    dot_position = find_dot(still.render(LENS, pose))
    assert dot_position == pytest.approx(LENS.to_pixels(pose, pan, tilt), abs=0.3)
    assert still.locate_box(LENS, pose, (*dot_position, 0, 0))[:2] == pytest.approx((x, y), abs=1.5)


@given(st.sampled_from([5, 700, 1995]), st.integers(60, 940), st.floats(1, 6), offsets, offsets)
def test_panorama_renders_point_at_projected_position_across_seam(x, y, zoom, pan_offset, tilt_offset):
    panorama = Panorama(draw_dot((1000, 2000), x, y))
    pan, tilt = x * 0.18 - 180, 90 - y * 0.18
    pose = Pose(pan + pan_offset * 50 / zoom, tilt + tilt_offset * 25 / zoom, zoom)
    assert find_dot(panorama.render(LENS, pose)) == pytest.approx(LENS.to_pixels(pose, pan, tilt), abs=0.5)


@pytest.mark.parametrize("scene_class", [Still, Panorama])
@pytest.mark.parametrize("zoom", [1, 1.3, 1.9])
def test_detail_finer_than_the_sensor_averages_to_grey(scene_class, zoom):
    stripes = np.zeros((2500, 5000, 3), np.uint8)
    stripes[:, ::2] = 255
    frame = scene_class(stripes).render(Lens(160, 80, 60, 10), Pose(0.3, 0.2, zoom))[5:-5, 5:-5]
    assert abs(frame - 127.5).max() < 12


def test_directions_behind_still_have_border_colour():
    still = Still(np.full((90, 160, 3), 255, np.uint8), 120)
    assert (still.render(LENS, Pose(180)) == BORDER_COLOUR).all()
    assert (still.render(Lens(320, 180, 140), Pose(140)) == BORDER_COLOUR).all()


def test_video_plays_seeks_and_loops(tmp_path):
    path = tmp_path / "clip é.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 5, (64, 48))
    for index in range(30):
        writer.write(np.full((48, 64, 3), 8 * index, np.uint8))
    writer.release()
    video = load_scene(path)
    assert isinstance(video, Video)
    frame_indices = [round(video.render(LENS, Pose(zoom=2), time).mean() / 8) for time in (0, 0.6, 5, 1, 6.4)]
    assert frame_indices == [0, 3, 25, 5, 2]


def test_default_max_zoom_and_aspect_ratio_limit():
    assert build_rig(Still(np.zeros((2400, 1600, 3), np.uint8)), max_zoom=None).lens == Lens(640, 960, 60, 5)
    with pytest.raises(InputError, match="too narrow"):
        build_rig(Still(np.zeros((10, 1000, 3), np.uint8)))


async def test_look_time_is_dwell_plus_slowest_axis():
    still = Still(np.zeros((90, 160, 3), np.uint8))
    camera = IdealCamera(still, build_rig(still, max_zoom=25), VirtualClock())
    times = [
        (await camera.capture_frame(pose)).time for pose in (Pose(20, 4), Pose(20, 4, 99), Pose(90, 4, 25))
    ]
    assert np.diff([0, *times]) == pytest.approx([1.25 + 20 / 80, 1.25 + 3.6, 1.25 + 10 / 80])


async def test_aim_error_is_seeded_and_hidden_from_the_frame():
    still = Still(draw_dot((360, 640), 320, 180))
    runs = []
    for _ in range(2):
        camera = IdealCamera(still, build_rig(still, 320, aim_error=0.5), VirtualClock(), seed=3)
        frames = [await camera.capture_frame(Pose(n % 2, 1, 2)) for n in range(60)]
        runs.append([camera.get_capture_truth(frame).pose for frame in frames])
    assert runs[0] == runs[1]
    errors = [
        compute_separation(*frame.pose[:2], *true_pose[:2])
        for frame, true_pose in zip(frames, runs[1], strict=True)
    ]
    assert np.sqrt(np.mean(np.square(errors)) / 2) == pytest.approx(0.5, rel=0.2)
    assert find_dot(frames[7].image) == pytest.approx(camera.rig.lens.to_pixels(runs[1][7], 0, 0), abs=0.3)
