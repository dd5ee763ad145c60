"""Records a patrol of a simulated scene. Times are seconds of scene time."""

import heapq
import json
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from activesearch import images
from activesearch.geometry import AngularBox, Box, Pose
from activesearch.pipeline.outputs import LookResult
from activesearch.pipeline.search_loop import SearchLoop
from activesearch.tracking.events import TrackEvent
from activesearch_sim.evaluation.trial import MAX_THUMBNAIL_LOOKS
from activesearch_sim.ideal_camera import IdealCamera

_THUMBNAIL_PX, _THUMBNAIL_QUALITY = 320, 60


@dataclass(frozen=True)
class PatrolLook:
    """A frame that was given to the recognizer."""

    time_s: float
    """The capture time."""
    pose: Pose
    """The commanded pose, without the aim error."""
    purpose: str = ""
    hit_boxes: list[Box] | None = None
    """In frame pixels. None if the recognizer returned no result."""
    motor_s: float = 0.0
    """The camera's total motor time when the result was applied."""
    thumbnail_jpeg: bytes | None = None

    def to_json(self) -> dict[str, Any]:
        return {"time_s": self.time_s, **self.pose._asdict(), "purpose": self.purpose}


@dataclass(frozen=True)
class PatrolEvent:
    """A track event."""

    time_s: float
    """The capture time of the frame that gave the direction. For `gone`, when it was raised."""
    kind: Literal["new", "update", "gone"]
    object_id: str
    label: str
    angular_box: AngularBox
    velocity: tuple[float, float] = (0.0, 0.0)
    """In degrees per second, right and up."""

    def to_json(self) -> dict[str, Any]:
        return {
            "time_s": self.time_s,
            "event": self.kind,
            "object": self.object_id,
            "label": self.label,
            "pan": self.angular_box.pan,
            "tilt": self.angular_box.tilt,
            "velocity": self.velocity,
        }


@dataclass
class PatrolRun:
    """The looks and events of a patrol, each in the order in which the loop reported them."""

    duration_s: float
    looks: list[PatrolLook] = field(default_factory=list)
    events: list[PatrolEvent] = field(default_factory=list)
    travel_deg: float = 0.0
    motor_s: float = 0.0

    def summarize(self) -> dict[str, Any]:
        """Return the totals that need no ground truth."""
        event_counts = Counter(event.kind for event in self.events)
        return {
            "duration_s": round(self.duration_s, 2),
            "looks": len(self.looks),
            "unanswered": sum(look.hit_boxes is None for look in self.looks),
            "purposes": dict(Counter(look.purpose for look in self.looks).most_common()),
            "events": {kind: event_counts[kind] for kind in ("new", "update", "gone")},
            "travel_deg": round(self.travel_deg, 1),
            "motor_fraction": round(min(self.motor_s / self.duration_s, 1), 3),
        }

    def write_trace(self, path: Path) -> None:
        """Write a JSON line per look and per event, merged by time. Both keep their own order."""
        streams: list[Sequence[PatrolLook | PatrolEvent]] = [self.looks, self.events]
        records = heapq.merge(*streams, key=lambda record: record.time_s)
        with path.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(record.to_json()) + "\n" for record in records)


async def record_patrol(
    search_loop: SearchLoop,
    camera: IdealCamera,
    duration_s: float,
    keep_images: bool = False,
    on_progress: Callable[[PatrolRun], None] = lambda run: None,
) -> PatrolRun:
    """Run `search_loop`, and record what happens before `duration_s` on the camera's zero-based clock.

    The loop's `max_seconds` must be set too, since it may report nothing while the scene is empty.
    `keep_images` stores thumbnails for the HTML report.
    """
    run = PatrolRun(duration_s)
    async with aclosing(search_loop.run_steps()) as steps:
        async for step in steps:
            if isinstance(step, LookResult):
                if step.frame.time >= duration_s:
                    break
                needs_thumbnail = keep_images and len(run.looks) < MAX_THUMBNAIL_LOOKS
                run.looks.append(_record_look(step, camera, needs_thumbnail))
            elif isinstance(step, TrackEvent):
                time_s = step.time if step.kind == "gone" else step.capture_time
                if time_s < duration_s:
                    run.events.append(
                        PatrolEvent(
                            time_s, step.kind, step.object_id, step.label, step.angular_box, step.velocity
                        )
                    )
            on_progress(run)
    run.travel_deg, run.motor_s = camera.travel_deg, camera.motor_s
    return run


def _record_look(result: LookResult, camera: IdealCamera, needs_thumbnail: bool) -> PatrolLook:
    frame, thumbnail_jpeg = result.frame, None
    if needs_thumbnail:
        thumbnail_jpeg = images.encode(images.shrink(frame.image, _THUMBNAIL_PX), _THUMBNAIL_QUALITY)
    hit_boxes = None if result.hits is None else [hit.box for hit in result.hits]
    return PatrolLook(frame.time, frame.pose, result.purpose.value, hit_boxes, camera.motor_s, thumbnail_jpeg)
