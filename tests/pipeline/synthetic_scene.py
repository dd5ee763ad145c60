"""Shared by the loop's tests: a scene of red squares, a recognizer of them, and a step recorder."""

from contextlib import aclosing
from dataclasses import replace

import cv2
import numpy as np

from activesearch.clock import VirtualClock
from activesearch.pipeline.outputs import LookResult, LoopStatus
from activesearch.pipeline.search_loop import SearchLoop
from activesearch.planning.settings import SearchSettings
from activesearch.recognize.protocol import Hit, Needs
from activesearch.scheduling.settings import PatrolSettings
from activesearch.tracking.events import TrackEvent
from activesearch_sim.ideal_camera import IdealCamera, build_rig
from activesearch_sim.scenes.rendering import Panorama

_NOISE = np.random.default_rng(0).normal(0, 1, (240, 480)).astype(np.float32)
_GREY_LEVELS = np.clip(110 + 22 * cv2.resize(_NOISE, (2880, 1440), interpolation=cv2.INTER_CUBIC), 0, 255)
BACKGROUND_IMAGE = cv2.cvtColor(_GREY_LEVELS.astype(np.uint8), cv2.COLOR_GRAY2BGR)


class SyntheticScene(Panorama):
    """Grey noise with red squares.

    `squares(time)` returns each square's (pan, tilt, side) in degrees. `postprocess(image, time)` edits the
    rendered image. `mount_shift_deg` is added to the pan of every pose.
    """

    def __init__(self, squares=lambda time: [], postprocess=lambda image, time: image):
        super().__init__(BACKGROUND_IMAGE)
        self.squares, self.postprocess, self.mount_shift_deg = squares, postprocess, 0.0

    def render(self, lens, pose, time=0.0):
        pose = pose._replace(pan=pose.pan + self.mount_shift_deg)
        image = super().render(lens, pose)
        for pan, tilt, side in self.squares(time):
            (left, right), (top, bottom) = lens.to_pixels(
                pose, pan + np.array([-1, 1]) * side / 2, tilt + np.array([1, -1]) * side / 2
            )
            if abs(np.array([left, right, top, bottom])).max() < 1e4:
                cv2.rectangle(
                    image, (round(left), round(top)), (round(right) - 1, round(bottom) - 1), (0, 0, 255), -1
                )
        return self.postprocess(image, time)


class FakeRecognizer:
    """Detects the red squares, and records each look in `requests`.

    `fault(look)` may raise, or return hits that replace the detected ones.
    """

    needs = Needs(("square",), 20)

    def __init__(self, fault=lambda look: None):
        self.fault, self.requests = fault, []

    async def request_detections(self, look):
        self.requests.append(look)
        if (hits := self.fault(look)) is not None:
            return hits
        is_red = cv2.inRange(look.image, (0, 0, 0), (3, 3, 255)) & look.image[..., 2]
        _, _, statistics, _ = cv2.connectedComponentsWithStats(is_red)
        boxes = statistics[1:, :4]  # Component 0 is the background.
        return [Hit("square", 0.9, tuple(map(float, box))) for box in boxes if max(box[2:]) >= 20]


def create_camera(scene, aim_error=0.0, camera_class=IdealCamera, clock=None, frame_interval_s=1.0):
    """The default `frame_interval_s` keeps long patrols quick."""
    rig = build_rig(scene, 240, 8, aim_error=aim_error)
    rig = replace(rig, timing=replace(rig.timing, frame_interval_s=frame_interval_s))
    return camera_class(scene, rig, clock or VirtualClock())


def create_patrol(
    camera, duration_s, recognizer=None, zones=(), state_directory=None, features="learnt", **patrol_settings
):
    search_settings = SearchSettings(max_seconds=duration_s, features=features)
    return SearchLoop(
        camera,
        recognizer or FakeRecognizer(),
        search_settings,
        patrol=PatrolSettings(**patrol_settings),
        zones=zones,
        state_directory=state_directory,
    )


class StepRecorder(list):
    """The steps of a run."""

    @classmethod
    async def record_run(cls, search, on_step=lambda step: None):
        """Run `search` until it is done or `on_step(step)` returns true, and return its steps."""
        recorder = cls()
        async with aclosing(search.run_steps()) as steps:
            async for step in steps:
                recorder.append(step)
                if on_step(step):
                    break
        return recorder

    @property
    def looks(self):
        return [step for step in self if isinstance(step, LookResult)]

    @property
    def states(self):
        return [step.state for step in self if isinstance(step, LoopStatus)]

    def get_events(self, *kinds):
        return [step for step in self if isinstance(step, TrackEvent) and step.kind in kinds]
