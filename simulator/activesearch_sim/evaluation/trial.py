"""Records one search of a simulated scene. Times are seconds since the first wide frame."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from activesearch import images
from activesearch.geometry import Box, Image, Pose
from activesearch.pipeline.outputs import LookResult
from activesearch.pipeline.search_loop import SearchLoop
from activesearch.planning.policy import PriorityMap
from activesearch.recognize.protocol import Hit
from activesearch.tracking.events import TrackEvent
from activesearch_sim.ideal_camera import IdealCamera

MAX_THUMBNAIL_LOOKS = 300
"""After this many looks, only those that cause a track event keep their thumbnail and priority map."""
THUMBNAIL_PX = 420


@dataclass
class LookRecord:
    """One look, at the time when its result was applied."""

    pose: Pose
    time_s: float
    is_wide: bool
    hits: list[Hit] | None
    """None if the recognizer returned no result."""
    thumbnail: Image | None = None
    priority_map: PriorityMap | None = None


@dataclass(frozen=True)
class Detection:
    """One tracked object."""

    event: TrackEvent
    """Its latest `new` or `update` event."""
    box: Box
    """The box of that event, in scene pixels."""
    look_id: int
    time_s: float
    """This and `look_id` are those of its first detection."""

    def to_json(self) -> dict[str, Any]:
        event = self.event
        return {
            "label": event.label,
            "score": round(event.score, 3),
            "text": event.text,
            "box": [round(value, 1) for value in self.box],
            "pan": round(event.angular_box.pan, 3),
            "tilt": round(event.angular_box.tilt, 3),
            "look": self.look_id,
            "time_s": round(self.time_s, 2),
        }


@dataclass
class Trial:
    """The looks and detections of one search."""

    policy_name: str
    looks: list[LookRecord] = field(default_factory=list)
    detections: dict[str, Detection] = field(default_factory=dict)
    """By object id, in the order of first detection."""
    stop_reason: str = ""

    @property
    def look_count(self) -> int:
        """The number of looks after the first wide frame."""
        return len(self.looks) - 1

    @property
    def duration_s(self) -> float:
        return self.looks[-1].time_s

    @property
    def detection_times_s(self) -> list[float]:
        return [detection.time_s for detection in self.detections.values()]

    @property
    def unanswered_count(self) -> int:
        return sum(look.hits is None for look in self.looks)

    def to_json(self) -> dict[str, Any]:
        return {
            "policy": self.policy_name,
            "detections": [detection.to_json() for detection in self.detections.values()],
            "looks": self.look_count,
            "time_s": round(self.duration_s, 2),
            "unanswered": self.unanswered_count,
            "stopped": self.stop_reason,
        }


async def record_trial(
    policy_name: str,
    search_loop: SearchLoop,
    camera: IdealCamera,
    on_progress: Callable[[Trial], None],
    keep_images: bool,
) -> Trial:
    """Run `search_loop` until it stops. `keep_images` stores the thumbnails and maps for the HTML report."""
    trial, start_time = Trial(policy_name), 0.0
    async for step in search_loop.run_steps():
        if isinstance(step, LookResult):
            if not trial.looks:
                start_time = step.frame.time
            latest_image = step.frame.image
            trial.looks.append(LookRecord(step.frame.pose, step.time - start_time, step.is_wide, step.hits))
        elif not isinstance(step, TrackEvent):
            trial.stop_reason = step.detail
            continue
        elif step.kind != "gone":
            box = camera.scene.locate_box(camera.rig.lens, step.pose, step.box)
            if previous := trial.detections.get(step.object_id):
                trial.detections[step.object_id] = Detection(step, box, previous.look_id, previous.time_s)
            else:
                trial.detections[step.object_id] = Detection(
                    step, box, trial.look_count, step.time - start_time
                )
        look = trial.looks[-1]
        needs_thumbnail = trial.look_count <= MAX_THUMBNAIL_LOOKS or isinstance(step, TrackEvent)
        if keep_images and needs_thumbnail and look.thumbnail is None:
            look.thumbnail = images.shrink(latest_image, THUMBNAIL_PX)
            look.priority_map = search_loop.get_priority_map()
        on_progress(trial)
    return trial
