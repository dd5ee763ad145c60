"""Quiet hours, cues, budgets and capacity hold whatever the scheduler would gain."""

from contextlib import suppress
from itertools import pairwise

import numpy as np
import pytest

from activesearch.errors import ActiveSearchError
from activesearch.geometry import Pose, compute_angular_distance
from activesearch.pipeline.outputs import LookResult
from activesearch.zones.zone import Zone
from tests.pipeline.synthetic_scene import StepRecorder, SyntheticScene, create_camera, create_patrol

ALL_DAY = ["00:00-23:59"]


async def test_quiet_hours_watch_from_home_that_is_no_sector():
    scene = SyntheticScene(lambda time: [(95, 2, 7)] * (time > 40))
    zones = [Zone(kind="search", pan=(0, 120), tilt=(-10, 10))]
    camera = create_camera(scene)
    search = create_patrol(camera, 60, zones=zones, home=(90, 5), quiet_hours=ALL_DAY, timezone="UTC")
    steps = await StepRecorder.record_run(search)
    assert {look.frame.pose for look in steps.looks} == {Pose(90, 5)}
    assert [40 < event.time < 45 for event in steps.get_events("new")] == [True]
    with pytest.raises(ActiveSearchError, match="quiet hours"):
        search.add_cue(10, 0)


async def test_each_cue_is_captured_or_refused():
    search, accepted_pans = create_patrol(create_camera(SyntheticScene()), 50), []
    with pytest.raises(ActiveSearchError, match="try again later"):  # noqa: PT012
        for pan in range(-20, 20, 2):
            search.add_cue(pan, 0)
            accepted_pans.append(pan)
    steps = await StepRecorder.record_run(search)
    assert len(accepted_pans) >= 4
    assert sorted({look.frame.pose.pan for look in steps.looks if look.purpose == "cue"}) == accepted_pans


async def test_continuous_cues_keep_wide_interval_and_motor_budget():
    camera = create_camera(SyntheticScene())
    search = create_patrol(camera, 400, wide_every_s=60, motor_share=0.05)

    def add_cue(step):
        with suppress(ActiveSearchError):
            search.add_cue(20 * np.sin(camera.clock.now()), 0)

    steps = await StepRecorder.record_run(search, add_cue)
    assert sum(look.purpose == "cue" for look in steps.looks) > 10
    assert np.diff([0, *(look.frame.time for look in steps.looks if look.is_wide), 400]).max() <= 60
    assert camera.motor_s <= 0.05 * (400 + 600) + 5


async def test_zone_edit_does_not_refill_motor_budget():
    camera = create_camera(SyntheticScene())
    search = create_patrol(camera, 300, motor_share=0.01)

    def edit_zones(step):
        if isinstance(step, LookResult) and step.look_id % 10 == 9:
            search.set_operator_zones([Zone(kind="ignore", pan=(100, 101 + step.look_id / 10), tilt=(0, 1))])

    await StepRecorder.record_run(search, edit_zones)
    assert 5 < camera.motor_s <= 0.01 * (300 + 600) + 5


async def test_object_invisible_in_wide_frames_goes_without_sweeps():
    class ZoomOnlyScene(SyntheticScene):
        def render(self, lens, pose, time=0.0):
            self.squares = lambda _: [(10, -5, 1.5)] * (pose.zoom > 1 and time < 300)
            return super().render(lens, pose, time)

    camera = create_camera(ZoomOnlyScene(), frame_interval_s=2)
    steps = await StepRecorder.record_run(create_patrol(camera, 1000, sweep_share=0))
    assert [event.kind for event in steps.get_events("new", "gone")] == ["new", "gone"]


async def test_objects_beyond_capacity_cause_no_repeated_events():
    squares = [(pan, tilt, 6.5) for pan in (-18, -6, 6, 18) for tilt in (-6, 6)]
    search = create_patrol(create_camera(SyntheticScene(lambda time: squares)), 100, max_objects=5)
    steps = await StepRecorder.record_run(search)
    assert [event.kind for event in steps.get_events("new", "gone")] == ["new"] * 5
    assert search.is_tracker_full


async def test_no_zoomed_view_is_repeated_without_result():
    scene = SyntheticScene(lambda time: [(10, -5, 1.5), (11.6, -5, 1.5), (29, 12, 3)])
    steps = await StepRecorder.record_run(create_patrol(create_camera(scene, 0.2), 500, sweep_share=0))
    poses = [look.frame.pose for look in steps.looks if look.purpose not in ("wide", "search")]
    views = [pose for previous, pose in pairwise([None, *poses]) if pose != previous]
    assert len(steps.get_events("new")) == 3
    assert all(sum(compute_angular_distance(view, other) < 1 for other in views) <= 3 for view in views)
