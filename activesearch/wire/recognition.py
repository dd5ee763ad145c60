"""The messages between a daemon and a worker. docs/protocol.md specifies them for other languages."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from activesearch.errors import get_first_issue

VERSION = 1
MAX_HEADER_BYTES = 2**20
MAX_HITS = 2000
MAX_TEXT_LENGTH = 8000
MAX_CAMERA_NAME_LENGTH = 1000
_MAX_LOGGED_TEXT_LENGTH = 300

Token = Annotated[str, Field(min_length=1, max_length=64)]
Label = Annotated[str, Field(min_length=1, max_length=200)]
Count = Annotated[int, Field(ge=0, lt=2**53)]
ImageDimension = Annotated[int, Field(gt=0, le=65535)]
Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]
Length = Annotated[float, Field(gt=0, le=1e6)]


class MalformedMessage(ValueError):
    """A message violates the protocol. `token` is its `request` field, if that could be parsed."""

    def __init__(self, reason: str, token: str | None = None) -> None:
        super().__init__(reason)
        self.token = token


class VersionMismatch(MalformedMessage):
    """A message has a protocol version other than `VERSION`."""


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="ignore", strict=True, frozen=True, allow_inf_nan=False)


class _Message(_StrictModel):
    v: int = VERSION


class Hello(_Message):
    """Requests a `Ready` from a worker."""

    type: Literal["hello"] = "hello"


class Request(_Message):
    """Requests the detections in the image that the next frame contains."""

    type: Literal["look"] = "look"
    request: Token
    look: Annotated[int, Field(gt=-(2**53), lt=2**53)]
    camera: Annotated[str, Field(max_length=MAX_CAMERA_NAME_LENGTH)] = ""
    pan: float
    tilt: float
    zoom: Annotated[float, Field(gt=0)]
    hfov: Annotated[float, Field(gt=0)]
    encoding: Literal["jpeg", "bgr"]
    width: ImageDimension
    height: ImageDimension
    timeout_s: Annotated[float, Field(gt=0)]


class Ready(_Message):
    """A worker's labels, detectable sizes, image encodings and load."""

    type: Literal["ready"] = "ready"
    labels: Annotated[tuple[Label, ...], Field(min_length=1)]
    min_px: Length
    max_px: Length | None = None
    input_px: ImageDimension | None = None
    whole: bool = True
    encodings: tuple[Token, ...] = ("jpeg",)
    load: Count = 0

    @model_validator(mode="after")
    def _check_size_range(self) -> Self:
        if self.max_px is not None and self.max_px < self.min_px:
            raise ValueError(f"max_px is less than min_px ({self.max_px:g} < {self.min_px:g})")
        return self


class WireHit(_StrictModel):
    """One detection in an `Answer`."""

    label: Label
    score: Annotated[float, Field(ge=0, le=1)]
    box: tuple[Coordinate, Coordinate, Length, Length]
    text: Annotated[str, Field(max_length=MAX_TEXT_LENGTH)] | None = None


class Answer(_Message):
    """All detections in the image of a `Request`. Empty `hits` means that the image contains no target."""

    type: Literal["answer"] = "answer"
    request: Token
    hits: Annotated[tuple[WireHit, ...], Field(max_length=MAX_HITS)]
    load: Count = 0


class Failed(_Message):
    """The worker has no result for a `Request`. If `busy`, it did not run the recognizer."""

    type: Literal["failed"] = "failed"
    request: Token
    reason: Annotated[str, Field(max_length=MAX_TEXT_LENGTH)] = ""
    busy: bool = False
    load: Count = 0


class _Envelope(_StrictModel):
    """The fields that are parsed first, to check the version and to identify the request."""

    v: int
    type: str
    request: Token | None = None


_REQUEST_ADAPTER: TypeAdapter[Hello | Request] = TypeAdapter(
    Annotated[Hello | Request, Field(discriminator="type")]
)
_REPLY_ADAPTER: TypeAdapter[Ready | Answer | Failed] = TypeAdapter(
    Annotated[Ready | Answer | Failed, Field(discriminator="type")]
)


def encode_message(message: _Message) -> bytes:
    """Return the JSON frame of `message`."""
    return message.model_dump_json(exclude_none=True).encode()


def parse_request(frames: Sequence[bytes]) -> Hello | Request:
    """Parse a message from a daemon, or raise `MalformedMessage`."""
    return _parse_message(_REQUEST_ADAPTER, frames)


def parse_reply(frames: Sequence[bytes]) -> Ready | Answer | Failed:
    """Parse a message from a worker, or raise `MalformedMessage`."""
    return _parse_message(_REPLY_ADAPTER, frames)


def sanitize_text(text: str) -> str:
    """Truncate a peer's `text` and replace its unprintable characters, so that it fits one log line."""
    truncated_text = text[:_MAX_LOGGED_TEXT_LENGTH]
    return "".join(character if character.isprintable() else " " for character in truncated_text)


def _parse_message[T](adapter: TypeAdapter[T], frames: Sequence[bytes]) -> T:
    if not frames or len(frames[0]) > MAX_HEADER_BYTES:
        raise MalformedMessage(f"the first frame must be JSON of at most {MAX_HEADER_BYTES} bytes")
    token = None
    try:
        envelope = _Envelope.model_validate_json(frames[0])
        token = envelope.request
        if envelope.v != VERSION:
            raise VersionMismatch(f"the peer uses protocol version {envelope.v}; expected {VERSION}", token)
        message = adapter.validate_json(frames[0])
    except ValidationError as error:
        raise MalformedMessage(sanitize_text(str(get_first_issue(error))), token) from None
    expected_frame_count = 2 if isinstance(message, Request) else 1
    if len(frames) != expected_frame_count:
        raise MalformedMessage(
            f"a {envelope.type} message has {len(frames)} frames; expected {expected_frame_count}", token
        )
    return message
