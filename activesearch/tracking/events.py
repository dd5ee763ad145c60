"""The events that the tracker reports."""

from dataclasses import dataclass
from typing import Literal

from activesearch.geometry import AngularBox, Box, Image, Pose


@dataclass(frozen=True)
class TrackEvent:
    """A track was created, updated or deleted. The loop yields it after any `LookResult` that caused it."""

    kind: Literal["new", "update", "gone"]
    object_id: str
    label: str
    score: float
    text: str | None
    angular_box: AngularBox
    look_id: int
    time: float
    box: Box
    """The best detection, in the pixels of its frame, which was captured at `pose`."""
    pose: Pose
    crop: Image
    """The pixels of `box`, with a margin."""
    calibration_id: str = ""
    """The calibration that `angular_box` and `pose` are in. Empty if the camera has none."""
    capture_time: float = 0.0
    """When the frame that `angular_box` comes from was captured."""
    velocity: tuple[float, float] = (0.0, 0.0)
    """In degrees per second, right and up. It is near 0 until a movement has been measured."""
