"""The low-level camera interface, in device units. `docs/drivers.md` explains how to implement it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from activesearch.clock import Clock
from activesearch.geometry import Image

MoveMode = Literal["absolute", "relative", "continuous"]

CONTINUOUS_MOVE_S = 0.9
"""The minimum time for which one `Device.move_continuous` call must keep the motors running."""


class MotorPosition(NamedTuple):
    """Normalised device units: pan and tilt in [-1, 1] with either sign, zoom from 0 (wide) to 1.

    The type also holds per-axis distances and velocities.
    """

    pan: float = 0.0
    tilt: float = 0.0
    zoom: float = 0.0

    def clamp(self, min_position: MotorPosition, max_position: MotorPosition) -> MotorPosition:
        """Return the nearest position between `min_position` and `max_position`."""
        axes = zip(self, min_position, max_position, strict=True)
        return MotorPosition(*(min(max(value, minimum), maximum) for value, minimum, maximum in axes))


class TimestampedImage(NamedTuple):
    """An unrectified BGR image, and the time on the device's clock at which the host received it."""

    image: Image
    time: float


@dataclass(frozen=True)
class Capabilities:
    """What a device advertises. Calibration verifies each move mode against the images before using it."""

    model: str
    pan_tilt_modes: tuple[MoveMode, ...]
    """In order of preference, as is `zoom_modes`."""
    zoom_modes: tuple[MoveMode, ...]
    min_position: MotorPosition = MotorPosition(-1.0, -1.0, 0.0)  # noqa: RUF009
    max_position: MotorPosition = MotorPosition(1.0, 1.0, 1.0)  # noqa: RUF009


class Device(Protocol):
    """Every call returns within seconds or raises `CameraError`. Moves do not wait for the motors."""

    @property
    def clock(self) -> Clock: ...

    async def connect(self) -> Capabilities:
        """Authenticate and return the capabilities. It is called again after an outage."""

    async def move_to(self, pan_tilt: tuple[float, float] | None, zoom: float | None) -> None:
        """Start an absolute move. An argument that is None leaves its axes unchanged."""

    async def move_by(self, pan: float, tilt: float) -> None:
        """Start a relative move. It is not idempotent, so the request must never be retransmitted."""

    async def move_continuous(self, velocity: MotorPosition) -> None:
        """Run the motors at `velocity`, in signed fractions of full speed.

        They must run for at least `CONTINUOUS_MOVE_S`, and stop soon afterwards unless the call is repeated.
        """

    async def stop(self) -> None:
        """Stop all motors."""

    async def get_position(self) -> MotorPosition | None:
        """Return the position that the camera reports, or None if it reports none."""

    async def read_image(self, after: float) -> TimestampedImage:
        """Wait for an image whose time is later than `after`, and return the newest one."""

    async def reopen_stream(self) -> None:
        """Close the video stream, so that the next `read_image` opens a new one."""

    async def close(self) -> None:
        """Release all connections. It is idempotent."""


@runtime_checkable
class MotionReporter(Protocol):
    """A device with a moving flag, which shows an operator's command sooner than the position does."""

    @property
    def is_moving(self) -> bool | None:
        """The flag in the reply that `Device.get_position` last read, or None if it had none."""
