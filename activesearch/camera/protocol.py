"""The camera interface that the pipeline uses, its errors, and the type of a driver's entry point."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from activesearch.clock import Clock
from activesearch.errors import ActiveSearchError
from activesearch.geometry import Image, Pose, Rig
from activesearch.settings import Settings


class CameraError(ActiveSearchError):
    """A camera operation failed. `retry_s` is the time to wait before the next attempt, in seconds."""

    def __init__(self, message: str, retry_s: float = 1.0) -> None:
        super().__init__(message)
        self.retry_s = retry_s


class CameraUnavailable(CameraError):
    """The camera is unreachable or its stream is down. A retry may succeed."""


class LoginRefused(CameraError):
    """The camera rejected the credentials. An early retry could lock the account."""


class CameraUnsupported(CameraError):
    """The camera lacks a required capability or a valid calibration. A retry will not help."""


class CaptureFailed(CameraError):
    """One capture failed: the move did not complete, or the image is stale or out of focus."""


class CameraPreempted(CameraError):
    """An operator or another client moved the camera."""


@dataclass(frozen=True)
class Frame:
    """A rectified image captured after a move ended. Its size is that of `Rig.lens`."""

    image: Image
    pose: Pose
    """The best estimate of the capture pose, which may differ from the requested pose."""
    time: float
    """The capture time, in seconds on the camera's clock."""
    pose_error_bound: float = 0.0
    """An upper bound on the error of `pose`, in degrees."""
    registration_error: float | None = None
    """The error of `pose` relative to the latest wide frame, in degrees, or None if it is not estimated."""


class Camera(Protocol):
    """A PTZ camera in the units of `activesearch.geometry`. Only one capture is in progress at a time."""

    @property
    def rig(self) -> Rig: ...

    @property
    def clock(self) -> Clock: ...

    async def capture_frame(self, pose: Pose) -> Frame:
        """Move to `pose`, wait for the image to settle and return a frame, or raise `CameraError`.

        The call has a deadline. An unreachable `pose` is clamped. After an error, the next call reconnects
        if necessary. If `pose` is that of the previous call, nothing moves: it returns the newest frame,
        at most once per `rig.timing.frame_interval_s`, normally with the same `Frame.pose`.
        """

    async def close(self) -> None:
        """Stop any continuous move that this object started, and release the device. It is idempotent."""


@runtime_checkable
class Parkable(Protocol):
    """A camera that can move without capturing. Other cameras are sent home with `capture_frame`."""

    async def park(self, pose: Pose) -> None:
        """Start a move to `pose` that completes even after `close`, or raise `CameraError`."""


@dataclass(frozen=True)
class CheckResult:
    """The result of one step of `activesearch check`. If `ok` is false, `detail` gives the remedy."""

    step: str
    ok: bool
    detail: str
    seconds: float


@dataclass(frozen=True)
class Driver[C: Settings]:
    """The value of an `activesearch.cameras` entry point. Each `Path` argument is the state directory."""

    settings_model: type[C]
    """The model of the `[camera]` section, excluding its `driver` key."""
    open_camera: Callable[[C, Path], Awaitable[Camera]]
    diagnose: Callable[[C, Path], AsyncIterator[CheckResult]]
    """Yields the camera's steps of `activesearch check`."""
    discover: Callable[[], Awaitable[list[str]]] | None = None
    """Returns the addresses of the cameras on the local networks."""
