"""The `codes` and `faces` recognizers."""

import cv2
import numpy as np
import pytest
import zxingcpp

from activesearch import images
from activesearch.errors import InputError
from activesearch.geometry import Pose
from activesearch.recognize.codes import Codes
from activesearch.recognize.faces import Faces
from activesearch.recognize.protocol import Look
from activesearch_sim import labels


def recognize_image(recognizer, image):
    return recognizer.recognize(Look(0, image, Pose(), 60))


def compose_frame(*placements):
    """Return a light grey frame with each (x, y, image) of `placements` pasted on it."""
    frame = np.full((360, 640), 235, np.uint8)
    for x, y, image in placements:
        frame[y : y + image.shape[0], x : x + image.shape[1]] = image
    return cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR)


def render_qr_code(text, size_px=100):
    modules = cv2.QRCodeEncoder.create().encode(text)[2:-2, 2:-2]
    return cv2.resize(modules, (size_px, size_px), interpolation=cv2.INTER_AREA)


def test_codes_returns_text_and_box_of_each_code_and_marker():
    marker = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_6X6_250).generateImageMarker(23, 80)
    frame = compose_frame(
        (30, 40, render_qr_code("Größe <b>1</b>\n")), (200, 200, render_qr_code("007")), (450, 60, marker)
    )
    hits = recognize_image(Codes(), frame)
    boxes = {(hit.label, hit.text): hit.box for hit in hits}
    assert boxes == {
        ("qr", "Größe <b>1</b>\n"): pytest.approx((30, 40, 100, 100), abs=2),
        ("qr", "007"): pytest.approx((200, 200, 100, 100), abs=2),
        ("aruco", "23"): pytest.approx((450, 60, 80, 80), abs=2),
    }


def test_codes_decodes_37_modules_at_min_px():
    text, codes = "https://example.org/" + "x" * 85, Codes()
    assert len(cv2.QRCodeEncoder.create().encode(text)) - 4 == 37
    frame = compose_frame((50, 50, render_qr_code(text, codes.needs.min_px)))
    assert [hit.text for hit in recognize_image(codes, frame)] == [text]


def test_binary_qr_code_is_detected():
    code = zxingcpp.create_barcode(b"\xff\xfe\x00\x80", zxingcpp.BarcodeFormat.QRCode).to_image(scale=4)
    [hit] = recognize_image(Codes(), compose_frame((50, 50, np.array(code))))
    assert hit.score == 1


def test_undecodable_qr_code_is_weak_detection():
    code = render_qr_code("hello", 105)
    code[45:, 45:] = 255 - code[45:, 45:]
    [hit] = recognize_image(Codes(), compose_frame((50, 50, code)))
    assert hit.score < 0.5
    assert hit.text is None


def test_unknown_dictionary_error_lists_valid_names():
    with pytest.raises(InputError, match="apriltag_36h11"):
        Codes(aruco="9x9")


@pytest.mark.parametrize("recognizer", [Codes, Faces])
@pytest.mark.parametrize("shape", [(360, 640, 3), (1, 1, 3), (3, 2000, 3)])
def test_blank_frame_of_any_shape_has_no_hits(recognizer, shape):
    assert recognize_image(recognizer(), np.zeros(shape, np.uint8)) == []


@pytest.mark.parametrize("scale", [1, 3])
def test_face_boxes_are_in_frame_pixels(shared_directory, scale):
    annotated_image = labels.load_annotations(shared_directory / "data/mit-cmu-faces")[0]
    hits = recognize_image(Faces(), cv2.resize(images.read(annotated_image.path), None, fx=scale, fy=scale))
    boxes = np.array([hit.box for hit in hits if hit.score >= 0.5]) / scale
    true_boxes = annotated_image.boxes
    offsets = (boxes[:, None, :2] + boxes[:, None, 2:] / 2) - (true_boxes[:, :2] + true_boxes[:, 2:] / 2)
    assert (np.hypot(*offsets.T).min(axis=1) < true_boxes[:, 2] / 3).mean() >= 0.9
