import cv2
import numpy as np
import pytest

from activesearch.geometry import Lens, Pose, compute_offset
from activesearch.perceive.motion import MotionDetector
from tests.pipeline.synthetic_scene import SyntheticScene

LENS = Lens(320, 180, 60)
POSE = Pose(180, -10, 1)
SCENE = SyntheticScene()
BACKGROUND_IMAGE = SCENE.render(LENS, POSE)
INTERVAL_S, SIDE_PX, PIXEL_DEG = 0.2, 14, 0.21
_TEXTURE = np.random.default_rng(0).integers(0, 2, (4, 4, 1)) * (0, 0, 120) + (20, 20, 130)
OBJECT_IMAGE = cv2.resize(_TEXTURE.astype(np.uint8), (SIDE_PX, SIDE_PX), interpolation=cv2.INTER_NEAREST)


def draw_object(x, y, background=BACKGROUND_IMAGE):
    image = background.copy()
    image[y : y + SIDE_PX, x : x + SIDE_PX] = OBJECT_IMAGE
    return image


def get_direction(x, y):
    return np.array(LENS.to_angular_box(POSE, (x, y, SIDE_PX, SIDE_PX))[:2])


def detect_sequence(first_image, *images, mask=None):
    """Return the `Motion` of each of `images`, from a camera at rest."""
    detector = MotionDetector(LENS, first_image, POSE, 0.0, mask)
    return [
        detector.detect_motion(image, POSE, number * INTERVAL_S, mask, False)
        for number, image in enumerate(images, 1)
    ]


def assert_one_box_at(boxes, x, y, tolerance_px=2):
    assert len(boxes) == 1
    assert compute_offset(get_direction(x, y), boxes[0, :2]) == pytest.approx(
        (0, 0), abs=tolerance_px * PIXEL_DEG
    )


def assert_no_motion(motions):
    results = {(len(motion.blobs), len(motion.vacated), motion.is_global_change) for motion in motions}
    assert results == {(0, 0, False)}


@pytest.mark.parametrize("step_px", [(4, 0), (-5, 2), (0, -3), (3, 4)])
def test_moving_blob_has_the_position_and_velocity_of_the_object(step_px):
    corners = np.array([153, 83]) + np.arange(-4, 5)[:, None] * step_px
    motions = detect_sequence(BACKGROUND_IMAGE, *(draw_object(*corner) for corner in corners))
    for motion, previous, corner in zip(motions[1:], corners[:-1], corners[1:], strict=True):
        assert_one_box_at(motion.blobs["box"], *corner, tolerance_px=3)
        expected_velocity = compute_offset(get_direction(*previous), get_direction(*corner)) / INTERVAL_S
        # The flow window of so small an object includes static background, which biases the speed low.
        tolerance = 0.5 * np.hypot(*expected_velocity)
        assert motion.blobs["velocity"][0] == pytest.approx(expected_velocity, abs=tolerance)
        assert motion.blobs["box"][0, 2:].max() == pytest.approx(SIDE_PX * PIXEL_DEG, rel=0.35)


def test_stationary_arrival_stays_a_blob_without_a_velocity():
    motion = detect_sequence(BACKGROUND_IMAGE, *[draw_object(60, 40)] * 25)[-1]
    assert_one_box_at(motion.blobs["box"], 60, 40)
    assert np.isnan(motion.blobs["velocity"]).all()


def test_region_that_an_object_of_the_background_left_is_vacated_once():
    motions = detect_sequence(draw_object(60, 40), *[BACKGROUND_IMAGE] * 8)
    assert_one_box_at(np.vstack([motion.vacated for motion in motions]), 60, 40)
    assert_no_motion(motions[2:])


@pytest.mark.parametrize(
    "gain",
    [0.6, 1.3, np.array([0.8, 1.0, 1.2]), np.linspace(0.6, 1.1, LENS.width)[:, None]],
    ids=["darker", "brighter", "white balance", "gradient"],
)
def test_lighting_change_is_not_motion_and_does_not_hide_an_arrival(gain):
    def apply_gain(image):
        return (image * gain).clip(0, 255).astype(np.uint8)

    assert_no_motion(detect_sequence(BACKGROUND_IMAGE, *[apply_gain(BACKGROUND_IMAGE)] * 7))
    motions = detect_sequence(BACKGROUND_IMAGE, *[apply_gain(draw_object(60, 40))] * 7)
    assert_one_box_at(motions[0].blobs["box"], 60, 40)
    assert_one_box_at(motions[-1].blobs["box"], 60, 40)


def test_replaced_scene_is_reported_as_one_global_change():
    other_image = np.kron(np.random.default_rng(0).integers(0, 256, (30, 40, 3)), np.ones((6, 8, 1)))
    first, *others = detect_sequence(BACKGROUND_IMAGE, *[other_image.astype(np.uint8)] * 3)
    assert first.is_global_change
    assert_no_motion(others)


def test_sensor_noise_is_not_motion():
    noise = np.random.default_rng(0).normal(0, 3, (10, *BACKGROUND_IMAGE.shape))
    assert_no_motion(detect_sequence(*(BACKGROUND_IMAGE + noise).clip(0, 255).astype(np.uint8)))


def test_only_the_object_outside_the_mask_is_a_blob():
    mask = np.zeros((LENS.height, LENS.width), bool)
    mask[20:80, 20:140] = True
    images = [draw_object(x, 120, draw_object(x, 40)) for x in range(40, 80, 5)]
    motions = detect_sequence(BACKGROUND_IMAGE, *images, mask=mask)
    for motion, x in zip(motions, range(40, 80, 5), strict=True):
        assert_one_box_at(motion.blobs["box"], x, 120, tolerance_px=3)


@pytest.mark.parametrize("pose_error", [(0.3, -0.2), (-1.1, 0.7)])
def test_frames_after_a_move_are_aligned_despite_an_unreported_pose_error(pose_error):
    true_pose = Pose(POSE.pan + pose_error[0], POSE.tilt + pose_error[1])
    image = SyntheticScene(lambda time: [(170, -5, 3)]).render(LENS, true_pose)
    detector = MotionDetector(LENS, BACKGROUND_IMAGE, POSE, 0.0, None)
    assert detector.detect_motion(image, POSE, 5.0, None, True) is None
    [blob] = detector.detect_motion(image, POSE, 5.2, None, False).blobs
    assert blob["box"][:2] == pytest.approx((170, -5), abs=PIXEL_DEG)
