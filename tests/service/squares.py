"""Recognizers for the daemon's tests, whose scene has red squares."""

import secrets

import cv2


def square(image):
    """Detect squares that need zoom. A function recognizer's label is its name."""
    return _detect_squares(image, min_size_px=32)


def detect_squares_and_tags(image, tag_count=1):
    """Detect the squares at any zoom, and add tags with random text, so that events never stop."""
    boxes = [(10 + 50 * (index % 6), 10 + 50 * (index // 6), 40, 40) for index in range(tag_count)]
    return _detect_squares(image, min_size_px=8) + [("tag", 0.9, box, secrets.token_hex(4)) for box in boxes]


def detect_squares_and_many_tags(image):
    return detect_squares_and_tags(image, tag_count=18)


def _detect_squares(image, min_size_px):
    red_mask = cv2.inRange(image, (0, 0, 180), (70, 70, 255))
    height, width = red_mask.shape
    return [
        ("square", 0.9, (float(x), float(y), float(w), float(h)))
        for x, y, w, h, _ in cv2.connectedComponentsWithStats(red_mask)[2][1:]
        if min(w, h) >= min_size_px and x > 0 and y > 0 and x + w < width and y + h < height
    ]
