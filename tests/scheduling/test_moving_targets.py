"""The patrol on targets that move, at five frames per second."""

import cv2
import numpy as np
import pytest

from activesearch.geometry import Pose
from activesearch.recognize.protocol import Hit
from tests.pipeline.synthetic_scene import (
    FakeRecognizer,
    StepRecorder,
    SyntheticScene,
    create_camera,
    create_patrol,
)

FIRST_SWEEP_S = 300


async def run_patrol(scene, duration_s, recognizer=None):
    """Patrol with no sweep after the first, which ends before `FIRST_SWEEP_S`."""
    camera = create_camera(scene, frame_interval_s=0.2)
    search = create_patrol(camera, FIRST_SWEEP_S + duration_s, recognizer, sweep_share=0)
    return await StepRecorder.record_run(search)


async def test_crossing_target_is_intercepted_published_once_and_gone_promptly():
    def get_squares(time):
        pan = -32 + 2 * (time - FIRST_SWEEP_S)
        return [(pan, -4, 2)] * (abs(pan) < 32)

    steps = await run_patrol(SyntheticScene(get_squares), 60)
    new, gone = steps.get_events("new", "gone")
    assert (new.kind, gone.kind) == ("new", "gone")
    assert new.capture_time < FIRST_SWEEP_S + 8
    assert new.angular_box[:2] == pytest.approx(get_squares(new.capture_time)[0][:2], abs=0.3)
    assert new.velocity[0] > 0.5
    assert gone.angular_box.pan > 27  # It was followed by its blob to the far border.
    assert steps.looks[new.look_id].purpose == "intercept"
    assert FIRST_SWEEP_S + 30 < gone.time < FIRST_SWEEP_S + 31 + 15


async def patrol_busy_lane(seed):
    """Return the looks, the target index of each `new` event, and the number of capturable targets."""
    entry_times_s = np.random.default_rng(seed).uniform(2, 4, 22).cumsum() - 14
    speed_deg_s = 2.0

    def get_squares(time):
        return [(8, tilt, 2) for tilt in 20 - speed_deg_s * (time - entry_times_s) if abs(tilt) < 20]

    camera = create_camera(SyntheticScene(get_squares), frame_interval_s=0.2)
    steps = await StepRecorder.record_run(create_patrol(camera, 50))
    target_ids = [
        abs(20 - speed_deg_s * (event.capture_time - entry_times_s) - event.angular_box.tilt).argmin()
        for event in steps.get_events("new")
    ]
    return steps.looks, target_ids, ((entry_times_s > -8) & (entry_times_s < 45)).sum()


async def test_camera_waits_on_busy_lane_and_captures_its_traffic():
    dwell_counts = []
    for seed in range(3):
        looks, target_ids, target_count = await patrol_busy_lane(seed)
        assert len(set(target_ids)) >= 0.8 * target_count
        assert len(target_ids) <= 1.5 * len(set(target_ids))
        dwell_counts.append(sum(look.purpose == "dwell" for look in looks))
    # Intercepts also capture the lane, so one run's dwell count varies widely with the entry times.
    assert np.median(dwell_counts) > 50


async def test_resolvable_moving_targets_are_tracked_without_zooming():
    def get_squares(time):
        return [(20 * np.sin(time / 5 + tilt), tilt, 6.5) for tilt in (-9, 0, 9)]

    steps = await StepRecorder.record_run(
        create_patrol(create_camera(SyntheticScene(get_squares), frame_interval_s=0.2), 30)
    )
    assert [event.kind for event in steps.get_events("new", "gone")] == ["new"] * 3
    assert sum(look.frame.pose == Pose() for look in steps.looks) > 100


async def test_unchanged_scene_costs_little_inference():
    steps = await run_patrol(SyntheticScene(), 60)
    assert 0 < sum(look.frame.time > FIRST_SWEEP_S for look in steps.looks) < 60 / 5


async def test_arrival_during_global_change_is_found():
    def invert_image(image, time):
        if time < FIRST_SWEEP_S:
            return image
        return np.where((image[..., :1] <= 3), np.uint8(255), 200 - np.minimum(image, 200) // 2 * 2)

    def detect_lamps(look):
        boxes = cv2.connectedComponentsWithStats(cv2.inRange(look.image, (250,) * 3, (255,) * 3))[2][1:, :4]
        return [Hit("square", 0.9, tuple(map(float, box))) for box in boxes if box[2] >= 20]

    scene = SyntheticScene(lambda time: [(10, -5, 2)] * (time >= FIRST_SWEEP_S), invert_image)
    search = create_patrol(
        create_camera(scene), FIRST_SWEEP_S + 80, FakeRecognizer(detect_lamps), sweep_share=0
    )
    [new] = (await StepRecorder.record_run(search)).get_events("new")
    assert new.angular_box[:2] == pytest.approx((10, -5), abs=1)  # The first view may truncate it.
