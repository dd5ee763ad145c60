"""Privacy masks, the effect of each kind of zone on the search, and the zone store."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from activesearch import images
from activesearch.camera.protocol import Frame
from activesearch.errors import ActiveSearchError, InputError
from activesearch.geometry import Lens, Pose, Rig
from activesearch.pipeline.outputs import LoopStatus
from activesearch.recognize.protocol import Hit
from activesearch.service import event_mapping
from activesearch.service.privacy import PrivacyGate
from activesearch.tracking.events import TrackEvent
from activesearch.zones.privacy import apply_mask, compute_privacy_margin, compute_privacy_mask, inpaint_mask
from activesearch.zones.store import ZoneStore
from activesearch.zones.zone import Zone
from activesearch_sim.ideal_camera import TIMINGS, IdealCamera
from tests.pipeline.synthetic_scene import (
    FakeRecognizer,
    StepRecorder,
    SyntheticScene,
    create_camera,
    create_patrol,
)

LENS = Lens(240, 135, 60, 30)
PRIVACY_ZONE = Zone(name="window", kind="privacy", pan=(5, 15), tilt=(-5, 5))
MARKER_COLOUR = (255, 0, 255)


class MarkedZoneScene(SyntheticScene):
    """Grey, with `MARKER_COLOUR` in every pixel that overlaps `zone`."""

    def __init__(self, zone):
        super().__init__()
        self.zone = zone

    def render(self, lens, pose, time=0.0):
        image = super().render(lens, pose)
        pan, tilt = lens.to_directions(pose, np.arange(lens.width + 1), np.arange(lens.height + 1)[:, None])
        (left, right), (bottom, top) = self.zone.pan, self.zone.tilt
        is_in_zone = (
            ((pan + self.mount_shift_deg - left) % 360 <= right - left) & (bottom <= tilt) & (tilt <= top)
        )
        image[is_in_zone[1:, 1:] | is_in_zone[:-1, 1:] | is_in_zone[1:, :-1] | is_in_zone[:-1, :-1]] = (
            MARKER_COLOUR
        )
        return image


def has_marker_pixel(image):
    return bool((image[..., 0].astype(int) - image[..., 1] > 25).any())


@st.composite
def draw_privacy_zone(draw, tilt_range=(-90, 89), max_width_deg=359):
    left, bottom = draw(st.floats(-180, 180)), draw(st.floats(*tilt_range))
    width, height = draw(st.floats(0.3, max_width_deg)), draw(st.floats(0.3, 30))
    return Zone(kind="privacy", pan=(left, left + width), tilt=(bottom, min(bottom + height, 90)))


@settings(max_examples=300)
@given(
    draw_privacy_zone(), st.data(), st.floats(0, 1), st.floats(0, 5.9), st.floats(0, 7), st.floats(0.98, 1.02)
)
def test_mask_covers_privacy_zone_for_any_pose_and_aim_error(
    zone, data, aim_error, sigma_count, error_angle, zoom_error
):
    zoom = data.draw(st.floats(1, 30))
    offsets = st.floats(-35 / zoom, 35 / zoom)
    pan, tilt = (data.draw(st.sampled_from(edges)) + data.draw(offsets) for edges in (zone.pan, zone.tilt))
    pose = Pose(pan, min(max(tilt, -90), 90), zoom)
    aim_offset = aim_error * sigma_count * np.array([np.cos(error_angle), np.sin(error_angle)])
    image = MarkedZoneScene(zone).render(
        LENS, Pose(pose.pan + aim_offset[0], pose.tilt + aim_offset[1], zoom * zoom_error)
    )
    margin = compute_privacy_margin(Rig(LENS, TIMINGS["fast"], aim_error=aim_error), 2 * aim_error, 0)
    assert not has_marker_pixel(
        apply_mask(Frame(image, pose, 0), compute_privacy_mask([zone], LENS, pose, margin)).image
    )


def test_mask_preserves_rest_of_frame():
    image = MarkedZoneScene(PRIVACY_ZONE).render(LENS, Pose())
    masked = apply_mask(
        Frame(image, Pose(), 0), compute_privacy_mask([PRIVACY_ZONE], LENS, Pose(), 0.5)
    ).image
    assert has_marker_pixel(image)
    assert 0.04 < (masked != image).any(axis=2).mean() < 0.15


def test_inpainting_fills_only_masked_pixels():
    frame = Frame(SyntheticScene().render(LENS, Pose()), Pose(), 0)
    mask = compute_privacy_mask([PRIVACY_ZONE], LENS, Pose(), 0.5)
    inpainted = inpaint_mask(apply_mask(frame, mask), mask).image
    assert inpainted[mask].min() > 60
    assert (inpainted[~mask] == frame.image[~mask]).all()


def create_large_box_recognizer():
    """Return a recognizer whose boxes cover most of the frame, so that its crops include any leak."""
    return FakeRecognizer(
        lambda look: [Hit("square", 0.9, (x, 20, 100, 90), str(look.id)) for x in (10, 130)]
    )


def collect_images(steps, recognizer):
    return [look.image for look in recognizer.requests] + [
        step.crop if isinstance(step, TrackEvent) else step.frame.image
        for step in steps
        if not isinstance(step, LoopStatus)
    ]


@settings(max_examples=8)
@given(draw_privacy_zone((-20, 10), 25), st.floats(0, 1))
def test_private_pixels_reach_no_recognizer_frame_or_event(zone, aim_error):
    recognizer = create_large_box_recognizer()
    camera, home = create_camera(MarkedZoneScene(zone), aim_error), (zone.pan[0] - 8, 0)
    steps = asyncio.run(StepRecorder.record_run(create_patrol(camera, 40, recognizer, [zone], home=home)))
    assert len(steps.get_events("new")) > 5
    assert not any(map(has_marker_pixel, collect_images(steps, recognizer)))


@pytest.mark.parametrize("is_restarted", [False, True])
async def test_output_gate_masks_crops_that_predate_privacy_zone(tmp_path, is_restarted):
    search = create_patrol(
        create_camera(MarkedZoneScene(PRIVACY_ZONE), 0.2),
        60,
        create_large_box_recognizer(),
        state_directory=tmp_path,
        max_objects=10,
    )
    step_iterator, earlier_steps = search.run_steps(), StepRecorder()
    while len(earlier_steps.get_events("new")) < 8:
        earlier_steps.append(await anext(step_iterator))
    assert any(has_marker_pixel(event.crop) for event in earlier_steps.get_events("new"))
    search.set_operator_zones([PRIVACY_ZONE])
    if is_restarted:
        await step_iterator.aclose()
        search = create_patrol(
            create_camera(MarkedZoneScene(PRIVACY_ZONE), 0.2),
            60,
            create_large_box_recognizer(),
            state_directory=tmp_path,
            max_objects=10,
        )
        search.restore_tracks(earlier_steps.get_events("new"))
        step_iterator = search.run_steps()
    later_steps = StepRecorder([step async for step in step_iterator])
    assert any(has_marker_pixel(event.crop) for event in later_steps.get_events("gone"))
    assert not any(has_marker_pixel(look.frame.image) for look in later_steps.looks)
    config, gate = SimpleNamespace(name="yard", north=None), PrivacyGate(search.zone_store.privacy)
    events = [
        event_mapping.to_wire_event(track_event, config, "run", datetime.now(UTC), 1)
        for track_event in StepRecorder(earlier_steps + later_steps).get_events("new", "update", "gone")
    ]
    assert not any(has_marker_pixel(images.decode(event.crop)) for event in gate.filter_events(events))


async def test_search_covers_search_zones_without_ignore_zones():
    squares = [(pan, 0, 1.5) for pan in (75, 90, 100, 115)]
    zones = [
        Zone(kind="search", pan=(80, 120), tilt=(-5, 5)),
        Zone(kind="ignore", pan=(95, 105), tilt=(-9, 9)),
    ]
    steps = await StepRecorder.record_run(
        create_patrol(create_camera(SyntheticScene(lambda time: squares)), 200, zones=zones)
    )
    assert sorted(round(event.angular_box.pan) for event in steps.get_events("new")) == [90, 115]


async def test_prefer_zone_is_searched_sooner():
    mean_pans = []
    for side in (-1, 1):
        prefer_zone = Zone(kind="prefer", pan=sorted((10 * side, 30 * side)), tilt=(-18, 18))
        steps = await StepRecorder.record_run(
            create_patrol(create_camera(SyntheticScene()), 20, zones=[prefer_zone])
        )
        mean_pans.append(np.mean([look.frame.pose.pan for look in steps.looks if not look.is_wide]))
    assert mean_pans[0] + 10 < mean_pans[1]


@pytest.mark.parametrize("shift_deg", [4, -25])
async def test_mount_shift_pauses_search_until_zones_are_confirmed(tmp_path, shift_deg):
    scene = MarkedZoneScene(PRIVACY_ZONE)
    await StepRecorder.record_run(
        create_patrol(create_camera(scene, 0.2), 5, zones=[PRIVACY_ZONE], state_directory=tmp_path)
    )
    scene.mount_shift_deg = shift_deg
    for _ in range(2):  # The pause persists across a restart.
        search = create_patrol(create_camera(scene, 0.2), 20, zones=[PRIVACY_ZONE], state_directory=tmp_path)
        (status,) = await StepRecorder.record_run(search, lambda step: True)
        assert status.state == "paused"
        assert "mount has moved" in status.detail
    with pytest.raises(ActiveSearchError, match="paused"):
        search.add_cue(0, 10)
    search.confirm_zones()
    assert (await StepRecorder.record_run(search)).states == ["searching", "done"]


def create_calibrated_camera(calibration_id, shift_deg, can_transform=True):
    class CalibratedIdealCamera(IdealCamera):
        calibration = calibration_id

        def transform_direction(self, source_id, pan, tilt):
            return ((pan + shift_deg + 180) % 360 - 180, tilt + 1) if can_transform else None

    return create_camera(
        SyntheticScene(lambda time: [(-10 + shift_deg, bool(shift_deg), 2)]),
        camera_class=CalibratedIdealCamera,
    )


async def test_zones_and_tracks_are_converted_to_new_calibration(tmp_path):
    seam_zone = Zone(kind="ignore", pan=(170, 179), tilt=(0, 5))
    first_search = create_patrol(
        create_calibrated_camera("a", 0), 150, zones=[PRIVACY_ZONE], state_directory=tmp_path
    )
    first_search.set_operator_zones([seam_zone])
    *_, last_event = (await StepRecorder.record_run(first_search)).get_events("new", "update")
    for _ in range(2):  # The second run must not convert them again.
        second_search = create_patrol(
            create_calibrated_camera("b", 6), 150, zones=[PRIVACY_ZONE], state_directory=tmp_path
        )
        edges = [zone.pan + zone.tilt for zone in second_search.zone_store.all_zones]
        assert np.array(edges) == pytest.approx(np.array([(11, 21, -4, 6), (176, 185, 1, 6)]))
    second_search.restore_tracks([last_event])
    assert last_event.calibration_id == "a"
    assert not (await StepRecorder.record_run(second_search)).get_events("new", "gone")
    camera = create_calibrated_camera("c", 0, can_transform=False)
    third_search = create_patrol(camera, 1, zones=[PRIVACY_ZONE], state_directory=tmp_path)
    assert "calibration" in third_search.zone_store.confirmation_reason


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [(json.dumps({"format": 2}), "format 2"), ("{", "corrupt"), ("[]", "corrupt")],
)
def test_newer_or_corrupt_zone_file_is_rejected(tmp_path, text, expected_message):
    (tmp_path / "zones.json").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        create_patrol(create_camera(SyntheticScene()), 1, state_directory=tmp_path)


def test_concurrent_save_does_not_overwrite_operator_zones(tmp_path):
    camera = create_camera(SyntheticScene())
    zone_store = ZoneStore([], tmp_path, camera)
    with ThreadPoolExecutor(1) as executor:
        for operator_zones in [(PRIVACY_ZONE,), ()] * 40:
            concurrent_save = executor.submit(zone_store.confirm_zones)
            zone_store.set_operator_zones(operator_zones)
            concurrent_save.result()
            assert ZoneStore([], tmp_path, camera).operator_zones == operator_zones


def test_reversed_pan_range_is_rejected():
    with pytest.raises(ValidationError, match="170, 190"):
        Zone(kind="privacy", pan=(170, -170), tilt=(0, 5))
