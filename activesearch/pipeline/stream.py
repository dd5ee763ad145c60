"""Reads every frame at rest: detects motion in it, and decides whether the recognizer should get it."""

import math
from collections.abc import Sequence

import cv2

from activesearch import images
from activesearch.geometry import Image, Pose, Rig
from activesearch.perceive.background import compute_difference
from activesearch.perceive.motion import Motion, MotionDetector
from activesearch.planning.particles import Exposure
from activesearch.scheduling.proposals import Proposer
from activesearch.scheduling.requests import CaptureRequest
from activesearch.zones.input_gate import MaskedFrame

_THUMBNAIL_PX = 160
_MIN_CHANGE_LEVELS = 8


class StreamMonitor:
    """Owns a motion detector per wide view. `rest_s` is the pause between looks while nothing changes."""

    def __init__(self, rig: Rig, proposer: Proposer, rest_s: float) -> None:
        self._rig, self._proposer, self._idle_interval_s = rig, proposer, rest_s + rig.timing.dwell_s
        self._detectors: dict[Pose, MotionDetector] = {}
        self._last_look_time = -math.inf
        self._last_thumbnail: Image | None = None

    def detect_motion(self, request: CaptureRequest, masked: MaskedFrame) -> Motion | None:
        """Return the motion in a wide frame, or None if it is zoomed or the first after a move."""
        frame = masked.frame
        if not request.is_wide:
            return None
        if detector := self._detectors.get(request.pose):
            return detector.detect_motion(
                frame.image, frame.pose, frame.time, masked.mask, not request.is_stream
            )
        self._detectors[request.pose] = MotionDetector(
            self._rig.lens, frame.image, frame.pose, frame.time, masked.mask
        )
        return None

    def should_recognize(
        self, request: CaptureRequest, masked: MaskedFrame, pending: Sequence[Exposure]
    ) -> bool:
        """Return whether a frame of the stream may tell something that the last look did not."""
        frame = masked.frame
        if frame.time - self._last_look_time >= self._idle_interval_s:
            return True
        if not request.is_wide and self._has_changed(frame.image):
            return True
        return self._proposer.is_informative(frame.pose, frame.time, pending)

    def record_look(self, request: CaptureRequest, masked: MaskedFrame) -> None:
        """Note that a frame goes to the recognizer."""
        self._last_look_time = masked.frame.time
        self._last_thumbnail = None if request.is_wide else images.shrink(masked.frame.image, _THUMBNAIL_PX)

    def _has_changed(self, image: Image) -> bool:
        if self._last_thumbnail is None:
            return True
        difference = compute_difference(images.shrink(image, _THUMBNAIL_PX), self._last_thumbnail)
        return cv2.minMaxLoc(difference)[1] > _MIN_CHANGE_LEVELS
