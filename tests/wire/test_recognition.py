import json
import math
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from activesearch.geometry import Pose
from activesearch.recognize import serialization
from activesearch.recognize.protocol import Hit, Look, Needs
from activesearch.wire import recognition as wire
from tests.common import extract_code_samples, read_doc

PAGE = read_doc("protocol.md")
SAMPLES = [json.loads(text) for text in extract_code_samples(PAGE, "json")]
LOOK = Look(3, np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8), Pose(-1, 2, 3), 20.5, "mäst")

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=6,
)
coordinates, lengths = st.floats(-1, 20), st.floats(1, 1e4)
hit_strategy = st.builds(
    Hit,
    st.just("böat"),
    st.floats(0, 1),
    st.tuples(coordinates, coordinates, lengths, lengths),
    st.none() | st.text(),
)


def parse_message(header, message_type):
    if message_type in ("hello", "look"):
        return wire.parse_request([header, b"image"] if message_type == "look" else [header])
    return wire.parse_reply([header])


def test_protocol_page_shows_every_field_of_every_message():
    assert len(SAMPLES) == 5
    for sample in SAMPLES:
        message = parse_message(json.dumps(sample).encode(), sample["type"])
        expected = sample | ({"load": 0} if hasattr(message, "load") else {})
        assert json.loads(wire.encode_message(message)) == expected
        assert parse_message(json.dumps(sample | {"new": [1]}).encode(), sample["type"]) == message


@given(st.lists(hit_strategy, max_size=5))
def test_hits_round_trip(hits):
    frame = wire.encode_message(wire.Answer(request="t", hits=serialization.to_wire_hits(hits)))
    assert serialization.to_hits(wire.parse_reply([frame]), LOOK, Needs(("böat",), 1)) == hits


@pytest.mark.parametrize("needs", [Needs(("a", "b"), 8), Needs(("a",), 7.5, 100, 640, whole=False)])
def test_needs_round_trip(needs):
    frame = wire.encode_message(serialization.to_ready(needs))
    assert serialization.to_needs(wire.parse_reply([frame])) == needs


def test_raw_look_round_trips():
    frames = serialization.encode_request(LOOK, "t", 1.0, raw=True)
    decoded = serialization.decode_look(wire.parse_request(frames), frames[1])
    assert np.array_equal(decoded.image, LOOK.image)
    assert (decoded.id, decoded.pose, decoded.hfov, decoded.camera) == (3, LOOK.pose, 20.5, "mäst")


@settings(max_examples=400)
@given(st.sampled_from(SAMPLES), st.data())
def test_any_value_in_any_field_is_valid_or_malformed(sample, data):
    sample = json.loads(json.dumps(sample))
    message_type = sample["type"]
    fields = data.draw(st.sampled_from([sample, *sample.get("hits", [])]))
    fields[data.draw(st.sampled_from(sorted(fields)))] = data.draw(json_values)
    try:
        message = parse_message(json.dumps(sample).encode(), message_type)
    except wire.MalformedMessage as error:
        assert str(error).isprintable()  # noqa: PT017
        return
    assert parse_message(wire.encode_message(message), message_type) == message
    for hit in getattr(message, "hits", ()):
        assert 0 <= hit.score <= 1
        assert all(map(math.isfinite, hit.box))


def test_corrupt_bytes_raise_only_malformed_message():
    rng = np.random.default_rng(0)
    originals = [[json.dumps(sample).encode()] for sample in SAMPLES]
    originals += [
        serialization.encode_request(LOOK, "t", 1.0, raw=raw) for raw in (False, False, False, True)
    ]
    rejected_count = 0
    for _ in range(6000):
        frames = [bytearray(frame) for frame in originals[rng.integers(len(originals))]]
        frame = frames[rng.integers(len(frames))]
        for offset in rng.integers(len(frame), size=rng.integers(1, 4)):
            frame[offset : offset + rng.integers(3)] = rng.bytes(rng.integers(3))
        frames = list(map(bytes, frames))
        with suppress(wire.MalformedMessage):
            wire.parse_reply(frames)
        try:
            if isinstance(message := wire.parse_request(frames), wire.Request):
                image = serialization.decode_look(message, frames[1]).image
                assert image.shape == (message.height, message.width, 3)
        except wire.MalformedMessage:
            rejected_count += 1
    assert 3000 < rejected_count < 6000


@pytest.mark.parametrize(
    "frames", [[], [b""], [b"[" * 100_000], [b'{"v":1,"type":"hello"}', b"more"], [b'{"type":"hello"}']]
)
def test_invalid_framing_is_malformed(frames):
    with pytest.raises(wire.MalformedMessage):
        wire.parse_request(frames)


def test_jpeg_over_pixel_limit_is_not_decoded():
    header, jpeg = serialization.encode_request(LOOK, "t", 1.0, raw=False)
    request = wire.parse_request([header, jpeg]).model_copy(update={"width": 65535, "height": 65535})
    size_offset = jpeg.index(b"\xff\xc0") + 5
    with pytest.raises(wire.MalformedMessage, match="over the limit"):
        serialization.decode_look(request, jpeg[:size_offset] + b"\xff\x00\xff\x00" + jpeg[size_offset + 4 :])


def test_version_mismatch_error_names_version():
    with pytest.raises(wire.VersionMismatch, match="version 2"):
        wire.parse_reply([b'{"v":2,"type":"ready","labels":{}}'])
