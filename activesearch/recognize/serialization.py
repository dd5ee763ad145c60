"""Converts `Look`, `Needs` and `Hit` to and from wire messages."""

import math
from collections.abc import Iterable

import numpy as np
from pydantic import ValidationError

from activesearch import images
from activesearch.errors import InputError, get_first_issue
from activesearch.geometry import Pose
from activesearch.recognize.protocol import Hit, Look, Needs
from activesearch.wire import recognition as wire
from activesearch.wire.sockets import MAX_FRAME_BYTES

_JPEG_QUALITY = 95


def encode_request(look: Look, token: str, timeout_s: float, *, raw: bool) -> list[bytes]:
    """Return the header and image frames for `look`. With `raw`, send BGR pixels if they fit in a frame."""
    height, width = look.image.shape[:2]
    raw = raw and look.image.nbytes <= MAX_FRAME_BYTES
    header = wire.Request(
        request=token,
        look=int(look.id),
        camera=look.camera[: wire.MAX_CAMERA_NAME_LENGTH],
        pan=float(look.pose.pan),
        tilt=float(look.pose.tilt),
        zoom=float(look.pose.zoom),
        hfov=float(look.hfov),
        encoding="bgr" if raw else "jpeg",
        width=width,
        height=height,
        timeout_s=timeout_s,
    )
    image_data = look.image.tobytes() if raw else images.encode(look.image, _JPEG_QUALITY)
    return [wire.encode_message(header), image_data]


def decode_look(request: wire.Request, image_data: bytes) -> Look:
    """Return the look of `request`. Raise `MalformedMessage` if `image_data` does not match its header."""
    shape = request.height, request.width, 3
    declared_size = f"{request.width} × {request.height}"
    if request.encoding == "bgr":
        if len(image_data) != math.prod(shape):
            raise wire.MalformedMessage(
                f"the image has {len(image_data)} bytes; {declared_size} BGR pixels take {math.prod(shape)}"
            )
        image = np.frombuffer(image_data, np.uint8).reshape(shape).copy()  # Recognizers may modify it.
    else:
        try:
            image = images.decode(image_data, min(request.width * request.height, images.MAX_FRAME_PIXELS))
        except InputError as error:
            raise wire.MalformedMessage(str(error)) from None
        if image.shape != shape:
            raise wire.MalformedMessage(
                f"the JPEG is {image.shape[1]} × {image.shape[0]}, but the header declares {declared_size}"
            )
    pose = Pose(request.pan, request.tilt, request.zoom)
    return Look(request.look, image, pose, request.hfov, request.camera)


def to_ready(needs: Needs) -> wire.Ready:
    """Return the message that declares `needs`. Raise `InputError` if they are invalid."""
    try:
        return wire.Ready(
            labels=tuple(needs.labels),
            min_px=float(needs.min_px),
            max_px=None if math.isinf(needs.max_px) else float(needs.max_px),
            input_px=needs.input_px,
            whole=bool(needs.whole),
            encodings=("jpeg", "bgr"),
        )
    except ValidationError as error:
        raise InputError(f"the recognizer's `needs` are invalid: {get_first_issue(error)}") from None


def to_needs(ready: wire.Ready) -> Needs:
    """Return the needs that `ready` declares."""
    return Needs(ready.labels, ready.min_px, ready.max_px or math.inf, ready.input_px, ready.whole)


def to_wire_hits(hits: Iterable[Hit]) -> tuple[wire.WireHit, ...]:
    """Validate `hits` for an `Answer`. NumPy scalars and arrays are accepted."""
    return tuple(
        wire.WireHit.model_validate(vars(hit) | {"box": tuple(hit.box)}, strict=False) for hit in hits
    )


def to_hits(answer: wire.Answer, look: Look, needs: Needs) -> list[Hit]:
    """Return the hits of `answer`. Raise `MalformedMessage` for an undeclared label or an off-image box."""
    image_height, image_width = look.image.shape[:2]
    labels = frozenset(needs.labels)
    for hit in answer.hits:
        x, y, width, height = hit.box
        if hit.label not in labels:
            raise wire.MalformedMessage(f"{hit.label!r} is not among the labels that the worker declared")
        if x > image_width or y > image_height or x + width < 0 or y + height < 0:
            raise wire.MalformedMessage(
                f"the box {hit.box} lies outside the {image_width} × {image_height} image"
            )
    return [Hit(hit.label, hit.score, hit.box, hit.text) for hit in answer.hits]
