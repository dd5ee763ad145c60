from datetime import UTC, datetime
from itertools import pairwise

import cv2
import numpy as np
import pytest
from pydantic import ValidationError

from activesearch.clock import VirtualClock
from activesearch.geometry import Pose, compute_separation
from activesearch.recognize.protocol import Hit
from activesearch.scheduling.settings import PatrolSettings
from activesearch.zones.zone import Zone
from tests.pipeline.synthetic_scene import (
    FakeRecognizer,
    StepRecorder,
    SyntheticScene,
    create_camera,
    create_patrol,
)

CIRCLE = Zone(kind="search", pan=(-180, 180), tilt=(-8, 8))
PARKED = (10, -5, 1.5)


async def test_arrival_and_departure_are_published_promptly():
    scene = SyntheticScene(lambda time: [PARKED] * (500 < time < 800))
    steps = await StepRecorder.record_run(create_patrol(create_camera(scene, 0.2), 900, sweep_share=0))
    new, gone = steps.get_events("new", "gone")
    assert (new.kind, gone.kind, gone.object_id) == ("new", "gone", new.object_id)
    assert 500 < new.time < 530
    assert 800 < gone.time < 840
    assert compute_separation(*new.angular_box[:2], *PARKED[:2]) < 0.8


async def test_drifting_object_keeps_id_and_is_followed():
    scene = SyntheticScene(lambda time: [(-15 + time / 40, -5, 1.5)])
    steps = await StepRecorder.record_run(create_patrol(create_camera(scene, 0.2), 900))
    assert [event.kind for event in steps.get_events("new", "gone")] == ["new"]
    last = steps.get_events("update")[-1]
    assert last.time > 700
    assert last.angular_box.pan == pytest.approx(-15 + last.time / 40, abs=1.5)


async def test_look_alike_near_drifting_object_is_new():
    scene = SyntheticScene(lambda time: [(-20 + time / 80, -5, 1.5), *[(-12, 8, 1.5)] * (time > 700)])
    steps = await StepRecorder.record_run(create_patrol(create_camera(scene, 0.2), 800))
    assert [(event.kind, event.angular_box.tilt > 0) for event in steps.get_events("new", "gone")] == [
        ("new", False),
        ("new", True),
    ]


async def test_parked_object_is_published_once_across_restart(tmp_path):
    scene = SyntheticScene(lambda time: [PARKED, (-20, 3, 1.2)])
    first_steps = await StepRecorder.record_run(
        create_patrol(create_camera(scene, 0.2), 300, state_directory=tmp_path)
    )
    assert len(first_steps.get_events("new")) == 2
    last_events = {event.object_id: event for event in first_steps.get_events("new", "update")}
    scene.squares = lambda time: [PARKED, (20, 9, 1.2)]
    restarted = create_patrol(create_camera(scene, 0.2), 400, state_directory=tmp_path)
    restarted.restore_tracks(last_events.values())
    steps = await StepRecorder.record_run(restarted)
    (new,), (gone,) = steps.get_events("new"), steps.get_events("gone")
    assert new.object_id not in last_events
    assert (new.angular_box.pan, gone.angular_box.pan) == pytest.approx((20, -20), abs=1)


async def test_full_circle_meets_wide_interval_across_seam():
    squares = [(pan, 2, 2) for pan in (-120, -60, 0, 75, 180)]
    search = create_patrol(
        create_camera(SyntheticScene(lambda time: squares)), 700, zones=[CIRCLE], wide_every_s=50
    )
    steps = await StepRecorder.record_run(search)
    assert sorted(round(event.angular_box.pan) % 360 for event in steps.get_events("new")) == [
        0,
        75,
        180,
        240,
        300,
    ]
    wide = [look.frame for look in steps.looks if look.is_wide]
    for pan in range(-180, 180, 7):
        times = [
            frame.time
            for frame in wide
            if create_camera(SyntheticScene()).rig.lens.contains_direction(frame.pose, pan, 8)
        ]
        assert np.diff([0, *times, 700]).max() <= 50


async def test_nightfall_causes_no_move_and_monochrome_arrival_is_detected():
    def darken_image(frame, time):
        if time < 400:
            return frame
        grey = cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY) * (frame[..., 0] > 3) // 3 + 255 * (frame[..., 0] <= 3)
        return cv2.cvtColor(grey.astype(np.uint8), cv2.COLOR_GRAY2BGR)

    def detect_lamps(look):
        boxes = cv2.connectedComponentsWithStats(cv2.inRange(look.image, (250,) * 3, (255,) * 3))[2][1:, :4]
        return [Hit("square", 0.9, tuple(map(float, box))) for box in boxes if box[2] >= 20]

    scene = SyntheticScene(lambda time: [PARKED] * (time > 600), darken_image)
    steps = await StepRecorder.record_run(
        create_patrol(create_camera(scene), 650, FakeRecognizer(detect_lamps), sweep_share=0)
    )
    assert all(look.is_wide for look in steps.looks if 400 < look.time < 600)
    assert [600 < event.time < 630 for event in steps.get_events("new")] == [True]


async def test_motor_budget_holds_under_continuous_arrivals():
    scene = SyntheticScene(lambda time: [(time // 30 * 17 % 50 - 25, time // 30 * 7 % 24 - 12, 1.5)])
    camera = create_camera(scene)
    steps = await StepRecorder.record_run(create_patrol(camera, 1500, motor_share=0.02))
    assert 20 < camera.motor_s <= 0.02 * (1500 + 600) + 5
    assert "resting" in steps.states


async def test_camera_stays_home_in_quiet_hours():
    camera = create_camera(SyntheticScene(), clock=VirtualClock(datetime(2030, 6, 1, 21, 59, tzinfo=UTC)))
    search = create_patrol(camera, 400, quiet_hours=["0:00 - 00:04"], timezone="Europe/Oslo", home=(40, -3))
    steps = await StepRecorder.record_run(search)
    assert {look.frame.pose for look in steps.looks if 66 < look.time < 300} == {Pose(40, -3)}
    assert steps.states[:2] == ["resting", "searching"]
    assert any(look.frame.pose.zoom > 1 for look in steps.looks if look.time > 300)
    await search.move_home()
    assert camera.pose == Pose(40, -3)


@pytest.mark.parametrize(("hour", "is_quiet"), [(21, False), (22, True), (3, True), (6, False)])
def test_quiet_hours_run_through_midnight(hour, is_quiet):
    settings = PatrolSettings(quiet_hours=["22:00–06:00"], timezone="UTC")
    assert settings.is_quiet_time(datetime(2030, 1, 1, hour, tzinfo=UTC)) is is_quiet


@pytest.mark.parametrize("time_range", ["10pm-6am", "22:00", "25:00-06:00", "06:00-06:00"])
def test_unclear_quiet_hours_are_refused(time_range):
    with pytest.raises(ValidationError, match="24-hour clock"):
        PatrolSettings(quiet_hours=[time_range])


async def test_static_scene_leaves_motors_almost_idle():
    steps = await StepRecorder.record_run(
        create_patrol(create_camera(SyntheticScene(lambda time: [PARKED]), 0.2), 2000)
    )
    late = [look.frame for look in steps.looks if look.time > 1000]
    zoomed_s = sum(b.time - a.time for a, b in pairwise(late) if b.pose.zoom > 1)
    assert zoomed_s < 100
    assert len(steps.get_events("new", "gone")) == 1


async def test_truncated_object_with_weak_complete_hits_is_verified_once():
    def return_hits(look):
        if look.id == 3:
            return [Hit("square", 0.9, (215, 50, 25, 30))]
        return [Hit("square", 0.3, (105, 52, 30, 30))] * (look.id > 3)

    steps = await StepRecorder.record_run(
        create_patrol(create_camera(SyntheticScene()), 60, FakeRecognizer(return_hits))
    )
    [new] = steps.get_events("new")
    assert (
        sum(compute_separation(*look.frame.pose[:2], *new.angular_box[:2]) < 0.01 for look in steps.looks)
        <= 3
    )
