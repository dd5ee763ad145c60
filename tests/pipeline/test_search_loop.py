"""The search loop: stop conditions, failures, pausing and cues."""

import asyncio

import pytest

from activesearch.camera.protocol import CameraPreempted, CameraUnavailable, CameraUnsupported, CaptureFailed
from activesearch.clock import VirtualClock
from activesearch.errors import ActiveSearchError, InputError
from activesearch.geometry import Pose
from activesearch.pipeline.outputs import LookResult, LoopStatus
from activesearch.pipeline.search_loop import SearchLoop
from activesearch.planning.settings import SearchSettings
from activesearch.recognize.protocol import Hit, Needs, RecognitionFailed
from activesearch.zones.zone import Zone
from activesearch_sim.ideal_camera import IdealCamera, build_rig
from tests.pipeline.synthetic_scene import (
    FakeRecognizer,
    StepRecorder,
    SyntheticScene,
    create_camera,
    create_patrol,
)

SQUARES = [(10, -5, 1.5), (-20, 3, 1.2), (0, 10, 2)]
SCENE = SyntheticScene(lambda time: SQUARES)


def create_failing_camera(error, should_fail):
    class FailingCamera(IdealCamera):
        async def capture_frame(self, pose):
            if should_fail(self.clock.now(), pose):
                raise error
            return await super().capture_frame(pose)

    return create_camera(SCENE, camera_class=FailingCamera)


def create_failing_recognizer(should_fail):
    def raise_if_failing(look):
        if should_fail(look):
            raise RecognitionFailed("inference failed")

    return FakeRecognizer(raise_if_failing)


@pytest.mark.parametrize(
    ("stop_condition", "is_satisfied"),
    [
        ({"max_targets": 2}, lambda steps: len(steps.get_events("new")) >= 2),
        ({"max_looks": 5}, lambda steps: [look.look_id for look in steps.looks] == list(range(6))),
        ({"max_seconds": 20}, lambda steps: 20 <= steps.looks[-1].time - steps.looks[0].time < 25),
        ({"until_covered": True}, lambda steps: len(steps.get_events("new")) == 3),
    ],
)
async def test_single_pass_captures_one_wide_frame_and_obeys_stop_condition(stop_condition, is_satisfied):
    steps = await StepRecorder.record_run(
        SearchLoop(create_camera(SCENE), FakeRecognizer(), SearchSettings(**stop_condition))
    )
    assert is_satisfied(steps)
    assert [look.frame.pose for look in steps.looks if look.is_wide] == [Pose()]
    assert steps.states == ["done"]


async def test_loop_retries_while_camera_unavailable():
    camera = create_failing_camera(
        CameraUnavailable("rebooting", 7), lambda now, pose: now < 20 or 30 < now < 90
    )
    steps = await StepRecorder.record_run(create_patrol(camera, 300))
    assert steps.states == ["waiting", "searching", "waiting", "searching", "done"]
    assert LoopStatus("waiting", "rebooting") in steps
    assert len(steps.get_events("new", "gone")) == 3


@pytest.mark.parametrize("error", [CameraUnsupported("no zoom"), ValueError("no zoom")])
async def test_loop_reports_and_retries_any_camera_error(error):
    steps = await StepRecorder.record_run(
        create_patrol(create_failing_camera(error, lambda now, pose: 5 < now < 40), 200)
    )
    assert steps.states == ["waiting", "searching", "done"]
    assert any(isinstance(step, LoopStatus) and "no zoom" in step.detail for step in steps)
    assert len(steps.get_events("new", "gone")) == 3


async def test_operator_takeover_is_reported_as_resting():
    camera = create_failing_camera(
        CameraPreempted("an operator has the camera", 10), lambda now, pose: 5 < now < 80
    )
    steps = await StepRecorder.record_run(create_patrol(camera, 200))
    assert steps.states == ["resting", "searching", "done"]
    assert LoopStatus("resting", "an operator has the camera") in steps


async def test_threshold_does_not_add_target():
    recognizer = FakeRecognizer(
        lambda look: [Hit("car", 0.9, (50, 50, 30, 30)), Hit("person", 0.9, (150, 50, 30, 30))]
    )
    recognizer.needs = Needs(("person", "car"), 20)
    settings = SearchSettings(targets=["person"], thresholds={"car": 0.8}, max_looks=2)
    steps = await StepRecorder.record_run(SearchLoop(create_camera(SCENE), recognizer, settings))
    assert {event.label for event in steps.get_events("new")} == {"person"}


@pytest.mark.parametrize("failing_component", ["camera", "recognizer"])
async def test_persistently_failing_view_is_excluded(failing_component):
    def is_failing_pose(pose):
        return pose.zoom > 1 and pose.pan > 20 and pose.tilt > 8

    camera = create_failing_camera(
        CaptureFailed("blurred"), lambda now, pose: failing_component == "camera" and is_failing_pose(pose)
    )
    settings = SearchSettings(until_covered=True, max_seconds=3000)
    steps = await StepRecorder.record_run(
        SearchLoop(camera, create_failing_recognizer(lambda look: is_failing_pose(look.pose)), settings)
    )
    assert "resolved" in steps[-1].detail
    assert len(steps.get_events("new")) == 3


async def test_recognition_failure_deletes_no_track():
    camera = create_camera(SCENE)
    steps = await StepRecorder.record_run(
        create_patrol(camera, 900, create_failing_recognizer(lambda look: 200 < camera.clock.now() < 800))
    )
    assert len(steps.get_events("new", "gone")) == 3
    assert steps.states == ["waiting", "searching", "done"]
    assert len([look for look in steps.looks if look.hits is None]) < 40


async def test_single_pass_raises_if_recognition_never_succeeds():
    with pytest.raises(ActiveSearchError, match="inference failed"):
        await StepRecorder.record_run(
            SearchLoop(
                create_camera(SCENE),
                create_failing_recognizer(lambda look: True),
                SearchSettings(until_covered=True),
            )
        )


async def test_camera_does_not_move_while_paused():
    camera = create_camera(SCENE)
    search = create_patrol(camera, 30, zones=[Zone(kind="search", pan=(0, 20), tilt=(0, 9))], home=(90, 0))
    search.pause()
    is_paused = asyncio.Event()
    run_task = asyncio.create_task(
        StepRecorder.record_run(search, lambda step: step == LoopStatus("paused") and is_paused.set())
    )
    await is_paused.wait()
    await asyncio.sleep(0.1)
    await search.move_home()
    assert (camera.travel_deg, camera.clock.now()) == (0, 0)
    search.resume()
    assert (await run_task).states == ["paused", "searching", "done"]


async def test_cue_is_captured_next_and_invalid_cue_is_rejected():
    search = create_patrol(
        create_camera(SyntheticScene(lambda time: [(100, 5, 1)])),
        30,
        zones=[Zone(kind="ignore", pan=(50, 60), tilt=(0, 9))],
    )
    steps = await StepRecorder.record_run(
        search, lambda step: isinstance(step, LookResult) and step.look_id == 3 and search.add_cue(100, 5)
    )
    (new_event,) = steps.get_events("new")
    assert new_event.look_id <= 7
    assert new_event.angular_box[:2] == pytest.approx((100, 5), abs=0.1)
    for direction, expected_message in [
        ((55, 5), "not monitored"),
        ((0, 95), "out of reach"),
        ((float("nan"), 0), "out of reach"),
    ]:
        with pytest.raises(InputError, match=expected_message):
            search.add_cue(*direction)


async def test_persistent_weak_hits_do_not_prevent_completion():
    def return_weak_hits(look):
        return [Hit("square", 0.45, (x, 50, 22, 22)) for x in (30, 110, 190)]

    scene = SyntheticScene()
    camera = IdealCamera(scene, build_rig(scene, 240, 3), VirtualClock())
    steps = await StepRecorder.record_run(
        SearchLoop(
            camera, FakeRecognizer(return_weak_hits), SearchSettings(until_covered=True, max_looks=300)
        )
    )
    assert "resolved" in steps[-1].detail
