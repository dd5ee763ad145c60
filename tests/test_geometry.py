import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from activesearch.geometry import (
    Lens,
    Limits,
    Pose,
    Timing,
    compute_separation,
    to_angles,
    to_rays,
    wrap_angle,
)

LENS = Lens(640, 360, 60, 30)
POSES = st.builds(Pose, st.floats(-180, 180), st.floats(-60, 60), st.floats(1, 30))


def test_pan_is_positive_right_and_tilt_positive_up():
    assert LENS.to_directions(Pose(), 640, 180) == pytest.approx((30, 0))
    assert LENS.to_directions(Pose(10, 5), 320, 0) == pytest.approx((10, 5 + LENS.get_fov()[1] / 2))


@given(POSES, st.floats(0, 640), st.floats(0, 360))
def test_to_pixels_inverts_to_directions(pose, x, y):
    direction = LENS.to_directions(pose, x, y)
    assert LENS.to_pixels(pose, *direction) == pytest.approx((x, y), abs=1e-6)
    assert not LENS.contains_direction(pose, direction[0] + 180, -direction[1])


@given(POSES, st.floats(0, 600), st.floats(0, 320), st.floats(1, 40), st.floats(1, 40))
def test_to_pixel_box_inverts_to_angular_box(pose, x, y, width, height):
    box = x, y, width, height
    assert LENS.to_pixel_box(pose, LENS.to_angular_box(pose, box)) == pytest.approx(box, abs=0.1)


@given(st.floats(-1000, 1000), st.floats(-89, 89))
def test_ray_round_trip_preserves_direction_for_any_pan(pan, tilt):
    assert compute_separation(*to_angles(3 * to_rays(pan, tilt)), wrap_angle(pan), tilt) < 1e-6


@pytest.mark.parametrize(("endless", "expected_s"), [(True, 1.2), (False, 4.4)])
def test_only_endless_head_pans_across_180_degrees(endless, expected_s):
    look_time_s = Timing(100, 100, 1, 1).compute_look_time(Limits(endless=endless), Pose(170), Pose(-170))
    assert look_time_s == pytest.approx(expected_s)


def test_look_time_is_set_by_slowest_axis():
    assert Timing(100, 100, 2, 1).compute_look_time(Limits(), Pose(), Pose(10, 10, np.e)) == pytest.approx(3)
