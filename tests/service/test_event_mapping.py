"""Capture times and velocities survive the conversion to wire events and back."""

import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from activesearch.clock import VirtualClock
from activesearch.service.config import load_config
from activesearch.service.event_mapping import to_track_event, to_wire_event
from activesearch.wire.events import Event
from tests.service.daemon_harness import make_event


async def test_capture_time_is_converted_to_the_clock_of_the_next_run(daemon_harness):
    daemon_harness.configure()
    track_event = replace(to_track_event(make_event(1)), velocity=(2.5, -0.5))
    event_time = datetime.now(UTC) - timedelta(seconds=100)
    event = to_wire_event(
        track_event, load_config(daemon_harness.config_path), "run", event_time, 1, age_s=20
    )
    clock = VirtualClock()
    await clock.sleep(1000)
    restored_event = to_track_event(Event.parse(event.model_dump_json(), event.crop), clock)
    assert restored_event.capture_time == pytest.approx(880, abs=5)
    assert restored_event.velocity == (2.5, -0.5)


@pytest.mark.parametrize(("age_s", "expected_time"), [(60, -60), (-3600, 0)], ids=["past", "future"])
def test_event_without_capture_time_is_restored_at_rest_from_its_time(age_s, expected_time):
    restored_event = to_track_event(make_event(1, time=time.time() - age_s), VirtualClock())
    assert restored_event.capture_time == pytest.approx(expected_time, abs=5)
    assert restored_event.velocity == (0, 0)
