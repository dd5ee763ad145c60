"""The event message. It is sent as three frames: topic, JSON and JPEG crop."""

from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

type Topic = Literal["object.new", "object.update", "object.gone"]


class WireModel(BaseModel):
    """Base of event and control messages. Unknown fields are ignored, so a new field needs no new version."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Direction(WireModel):
    """The centre and angular extent of an object, in degrees."""

    pan: float
    tilt: float
    bearing: float | None = None
    """Degrees clockwise from north, if the config sets `north`."""
    width: float
    height: float


class Velocity(WireModel):
    """The angular velocity of an object, in degrees per second."""

    right: float
    up: float


class View(WireModel):
    """The pose of the camera."""

    pan: float
    tilt: float
    zoom: float


class Footprint(WireModel):
    """The directions that a crop shows, independent of the frame size. Only stored events have one."""

    calibration: str
    mount_epoch: int = 0
    """The number of mount moves that had been confirmed when the crop was captured."""
    axis: tuple[float, float]
    """Pan and tilt of the optical axis."""
    corners: tuple[tuple[float, float], ...] = Field(min_length=4, max_length=4)
    """Pan and tilt of the top left, top right, bottom left and bottom right corners."""
    error: float = 0.0
    """The uncertainty of `corners` in degrees, in addition to the camera's aim error."""
    masked_for: str = ""
    """The digest of the privacy gate that has already masked the crop."""


class Event(WireModel):
    """A change to a tracked object: it is new, has moved or has a better crop, or is gone."""

    version: Literal[1] = 1
    topic: Topic
    camera: str
    run: str
    seq: int
    time: AwareDatetime
    capture_time: AwareDatetime | None = None
    """When the object was at `direction`. None, like `velocity`, in an event stored without the field."""
    stored: bool = True
    object: str
    label: str
    score: float
    text: str | None = None
    redacted: bool = False
    """Whether a privacy zone covers the object, or may. If so, `text` is None and `crop` is black."""
    direction: Direction
    velocity: Velocity | None = None
    box: tuple[float, float, float, float]
    view: View
    look: int
    calibration: str = ""
    """The id of the calibration that the directions refer to, if the camera has one."""
    footprint: Footprint | None = Field(default=None, exclude_if=lambda value: value is None, repr=False)
    crop: bytes = Field(default=b"", exclude=True, repr=False)
    """A JPEG. It is sent as a separate frame, not in the JSON."""

    def to_frames(self) -> list[bytes]:
        """Return the topic, JSON and JPEG frames."""
        return [self.topic.encode(), self.model_dump_json().encode(), self.crop]

    @classmethod
    def parse(cls, body: bytes | str, crop: bytes = b"") -> Event:
        """Build an event from its JSON `body` and JPEG `crop`. Raise `ValueError` if `body` is invalid."""
        return cls.model_validate_json(body).model_copy(update={"crop": crop})
