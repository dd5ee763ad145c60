"""The virtual camera as an in-process `Device`. It uses no network, so it runs on any clock."""

import math

from activesearch.camera.device import (
    CONTINUOUS_MOVE_S,
    Capabilities,
    MotorPosition,
    MoveMode,
    TimestampedImage,
)
from activesearch.clock import Clock
from activesearch_sim.device.head import Head
from activesearch_sim.device.sensor import Sensor
from activesearch_sim.device.specification import CameraSpec
from activesearch_sim.scenes.rendering import Scene

_ROUND_TRIP_S = 0.01


class InProcessDevice:
    """`head` and `sensor` expose the ground truth, for evaluation."""

    def __init__(
        self, scene: Scene, spec: CameraSpec, clock: Clock, start: MotorPosition | None = None
    ) -> None:
        self.clock, self.spec = clock, spec
        self.head = Head(spec, clock.now(), start)
        self.sensor = Sensor(scene, self.head, clock.now())
        self.is_moving: bool | None = None
        self.last_capture_time = -math.inf
        """When the sensor recorded the image that `read_image` last returned."""

    async def connect(self) -> Capabilities:
        absolute: tuple[MoveMode, ...] = () if "no-absolute" in self.spec.quirks else ("absolute",)
        return Capabilities(
            model="Virtual camera",
            pan_tilt_modes=(*absolute, "relative", "continuous"),
            zoom_modes=(*absolute, "continuous"),
            min_position=self.head.min_position,
            max_position=self.head.max_position,
        )

    async def _simulate_round_trip(self) -> float:
        """Wait for the network latency, and return the time at which the camera handles the request."""
        await self.clock.sleep(_ROUND_TRIP_S)
        return self.clock.now()

    async def move_to(self, pan_tilt: tuple[float, float] | None, zoom: float | None) -> None:
        self.head.move_to(await self._simulate_round_trip(), pan_tilt, zoom)

    async def move_by(self, pan: float, tilt: float) -> None:
        self.head.move_by(await self._simulate_round_trip(), MotorPosition(pan, tilt))

    async def move_continuous(self, velocity: MotorPosition) -> None:
        self.head.move_continuous(await self._simulate_round_trip(), velocity, 2 * CONTINUOUS_MOVE_S)

    async def stop(self) -> None:
        self.head.stop(await self._simulate_round_trip())

    async def get_position(self) -> MotorPosition | None:
        now = await self._simulate_round_trip()
        if "no-move-status" not in self.spec.quirks:
            self.is_moving = "stuck-moving" in self.spec.quirks or self.head.is_busy(now)
        return self.head.get_reported_position(now)

    async def read_image(self, after: float) -> TimestampedImage:
        fps = self.spec.fps
        frame_index = max(math.floor(after * fps + 1e-6) + 1, math.floor(self.clock.now() * fps))
        received_time = frame_index / fps
        await self.clock.sleep(received_time - self.clock.now())
        self.last_capture_time = received_time - self.spec.latencies.stream_s
        return TimestampedImage(self.sensor.render_image(self.last_capture_time), received_time)

    async def reopen_stream(self) -> None:
        self.sensor.frozen_image = None

    async def close(self) -> None:
        """Do nothing: there is no connection."""
