"""Converts track events to wire events, and stored wire events back to track events."""

from datetime import UTC, datetime, timedelta

import numpy as np

from activesearch import images
from activesearch.clock import Clock
from activesearch.errors import InputError
from activesearch.geometry import AngularBox, Image, Pose
from activesearch.service.config import Config
from activesearch.tracking.events import TrackEvent
from activesearch.wire.events import Direction, Event, Velocity, View

MAX_CROP_PX = 640


def to_wire_event(
    track_event: TrackEvent, config: Config, run_id: str, time: datetime, seq: int, age_s: float = 0.0
) -> Event:
    """Round the numbers of `track_event`, and encode its crop as a JPEG of at most `MAX_CROP_PX` per side.

    `age_s` is the time from the event's `capture_time` to `time`.
    """
    right, up = track_event.velocity
    angular_box = track_event.angular_box
    bearing = None if config.north is None else (angular_box.pan + config.north) % 360
    return Event.model_validate(
        {
            "topic": f"object.{track_event.kind}",
            "camera": config.name,
            "run": run_id,
            "seq": seq,
            "time": time,
            "capture_time": time - timedelta(seconds=max(age_s, 0.0)),
            "object": track_event.object_id,
            "label": track_event.label,
            "score": round(track_event.score, 4),
            "text": track_event.text,
            "direction": Direction(
                **{name: round(angle, 4) for name, angle in angular_box._asdict().items()},
                bearing=None if bearing is None else round(bearing, 4) % 360,
            ),
            "velocity": Velocity(right=round(right, 4), up=round(up, 4)),
            "box": [round(pixels, 1) for pixels in track_event.box],
            "view": View(**{name: round(value, 4) for name, value in track_event.pose._asdict().items()}),
            "look": track_event.look_id,
            "calibration": track_event.calibration_id,
            "crop": images.encode(images.shrink(track_event.crop, MAX_CROP_PX)),
        }
    )


def to_track_event(event: Event, clock: Clock | None = None) -> TrackEvent:
    """Return the track event from which the search can restore the object of `event`.

    Its `capture_time` is on the camera's `clock`, and is never in the future; without `clock` it is 0.
    """
    direction, view, velocity = event.direction, event.view, event.velocity
    age_s = (datetime.now(UTC) - (event.capture_time or event.time)).total_seconds()
    return TrackEvent(
        kind="new" if event.topic == "object.new" else "update",
        object_id=event.object,
        label=event.label,
        score=event.score,
        text=event.text,
        angular_box=AngularBox(direction.pan, direction.tilt, direction.width, direction.height),
        look_id=event.look,
        time=0.0,
        box=event.box,
        pose=Pose(view.pan, view.tilt, view.zoom),
        crop=_decode_crop(event.crop),
        calibration_id=event.calibration,
        capture_time=clock.now() - max(age_s, 0.0) if clock else 0.0,
        velocity=(velocity.right, velocity.up) if velocity else (0.0, 0.0),
    )


def _decode_crop(jpeg: bytes) -> Image:
    """Return a black image if `jpeg` is corrupt, so that its object is still restored."""
    try:
        return images.decode(jpeg)
    except InputError:
        return np.zeros((16, 16, 3), np.uint8)
