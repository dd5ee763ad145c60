"""The `codes` recognizer: detects and decodes QR codes and ArUco markers."""

import cv2
import numpy as np
import zxingcpp
from pydantic import PositiveFloat

from activesearch.errors import InputError
from activesearch.geometry import Array, Box, Image
from activesearch.recognize.labels import split_names
from activesearch.recognize.protocol import Hit, Look, Needs

_UNDECODED_SCORE = 0.3
"""The score of a QR code that was located but not decoded. As a weak detection, it triggers a zoomed look."""


class Codes:
    """`aruco` names OpenCV's marker dictionaries. The default `min_px` suits up to 37 QR modules per side."""

    def __init__(self, aruco: list[str] | str = "4x4_50,5x5_250,6x6_250", min_px: PositiveFloat = 72) -> None:
        self.needs = Needs(("qr", "aruco"), min_px)
        self._marker_detectors = [
            cv2.aruco.ArucoDetector(_get_aruco_dictionary(name)) for name in split_names(aruco)
        ]

    def recognize(self, look: Look) -> list[Hit]:
        grey = cv2.cvtColor(look.image, cv2.COLOR_BGR2GRAY)
        return _detect_qr_codes(grey) + self._detect_markers(grey)

    def _detect_markers(self, grey: Image) -> list[Hit]:
        hits = []
        for detector in self._marker_detectors:
            quads, marker_ids, _ = detector.detectMarkers(grey)
            for quad, marker_id in zip(quads, () if marker_ids is None else marker_ids.ravel(), strict=True):
                corners = quad[0] + 0.5  # OpenCV's origin is the centre of the first pixel.
                hits.append(Hit("aruco", 1.0, _compute_bounding_box(corners), str(marker_id)))
        return hits


def _get_aruco_dictionary(name: str) -> cv2.aruco.Dictionary:
    constants = {key.removeprefix("DICT_").lower(): key for key in dir(cv2.aruco) if key.startswith("DICT_")}
    constant = constants.get(name.lower().removeprefix("dict_"))
    if constant is None:
        raise InputError(f"unknown ArUco dictionary {name!r}; use one of: {', '.join(constants)}")
    return cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, constant))


def _detect_qr_codes(grey: Image) -> list[Hit]:
    hits = []
    formats = zxingcpp.BarcodeFormats(zxingcpp.BarcodeFormat.QRCode)
    for code in zxingcpp.read_barcodes(grey, formats, text_mode=zxingcpp.TextMode.Plain, return_errors=True):
        quad = code.position
        corners = quad.top_left, quad.top_right, quad.bottom_right, quad.bottom_left
        box = _compute_bounding_box(np.array([(corner.x, corner.y) for corner in corners]))
        if min(box[2:]) > 0:
            hits.append(Hit("qr", 1.0, box, code.text) if code.valid else Hit("qr", _UNDECODED_SCORE, box))
    return hits


def _compute_bounding_box(corners: Array) -> Box:
    x, y = corners.min(axis=0)
    width, height = np.ptp(corners, axis=0)
    return float(x), float(y), float(width), float(height)
