"""Converts track events to wire events, commits each to the journal, and then publishes it."""

import logging
import uuid
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime

from activesearch.clock import Clock
from activesearch.service import event_mapping
from activesearch.service.config import Config
from activesearch.service.footprints import FootprintTracker
from activesearch.service.journal import Journal
from activesearch.service.privacy_filter import PrivacyFilter
from activesearch.tracking.events import TrackEvent
from activesearch.wire.events import Event

log = logging.getLogger(__name__)

type EventSender = Callable[[Event], object]


class EventPublisher:
    """Also counts the events since the start, and the objects that are present."""

    def __init__(
        self, config: Config, journal: Journal, privacy_filter: PrivacyFilter, send_event: EventSender
    ) -> None:
        self._config = config
        self._journal = journal
        self._privacy_filter = privacy_filter
        self._send_event = send_event
        self._camera_clock: Clock | None = None
        self._footprint_tracker: FootprintTracker | None = None
        self._present_labels = dict(journal.store.read_present_labels())
        """The label of each present object, by object id."""
        self.run_id = uuid.uuid4().hex[:12]
        self.event_counts: Counter[str] = Counter()
        """By topic."""
        self.unstored_event_count = 0

    def attach_camera(self, clock: Clock, footprint_tracker: FootprintTracker) -> None:
        self._camera_clock, self._footprint_tracker = clock, footprint_tracker

    def count_present_objects(self) -> Counter[str]:
        """Return the number of present objects per label."""
        return Counter(self._present_labels.values())

    async def publish_event(self, track_event: TrackEvent) -> None:
        event_time = datetime.now(UTC)
        age_s = self._camera_clock.now() - track_event.capture_time if self._camera_clock else 0.0

        def build_event(seq: int) -> Event:
            event = event_mapping.to_wire_event(
                track_event, self._config, self.run_id, event_time, seq, age_s
            )
            if self._footprint_tracker:
                mount_epoch = self._privacy_filter.mount_epoch
                event = self._footprint_tracker.attach_footprint(event, track_event, mount_epoch)
            return self._privacy_filter.filter_for_storage(event)

        recorded_event = await self._journal.record_event(build_event)
        [event] = await self._privacy_filter.filter_for_output([recorded_event])
        self._send_event(event)
        log.debug("event %d: %s %s", event.seq, event.topic, event.label)
        self.event_counts[event.topic] += 1
        self.unstored_event_count += not event.stored
        if track_event.kind == "gone":
            self._present_labels.pop(event.object, None)
        else:
            self._present_labels[event.object] = event.label
