"""Objects drawn into training crops: copies of labelled targets, random shapes and overlay text."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from .model import GENERAL_CLASS
from .sources import SourceImage

_SPRITE_PX = 48
_MAX_BACKGROUND_DIFFERENCE = 20
"""In grey levels, between a target's surroundings and the position of a pasted copy."""
_BILINEAR = Image.Resampling.BILINEAR


class Target(NamedTuple):
    """A centre and a longer side in crop pixels. `group` is a class, or above those a synthetic shape."""

    x: float
    y: float
    size: float
    group: int


class TargetPaster:
    """Pastes labelled targets beside targets of their class, where the background is similar."""

    def __init__(self, sources: Sequence[SourceImage]) -> None:
        self._donors: list[list[tuple[Image.Image, Any]]] = [[] for _ in range(GENERAL_CLASS)]
        weights: list[list[float]] = [[] for _ in range(GENERAL_CLASS)]
        for source in sources:
            for box, index in zip(
                source.boxes[~source.is_crowd], source.classes[~source.is_crowd], strict=True
            ):
                if index != GENERAL_CLASS and 10 <= max(box[2:]) <= 500:
                    self._donors[index].append((source.image, box))
                    weights[index].append(source.weight / (source.classes == index).sum() ** 0.8)
        self._cumulative_weights = [np.cumsum(each) for each in weights]

    def paste_targets(self, image: Image.Image, targets: list[Target], random: Generator) -> Image.Image:
        """The image with up to four more targets, which are appended to `targets`."""
        pixels = np.array(image, np.float32)
        anchors = [each for each in targets if each.group < GENERAL_CLASS and self._donors[each.group]]
        for _ in range(random.integers(1, 5) if anchors else 0):
            anchor = anchors[random.integers(len(anchors))]
            if not (donor := self._crop_donor(anchor, random)):
                continue
            patch, size = donor
            height, width = patch.shape[:2]
            left, top = (
                int(random.normal(anchor.x, 50) - width / 2),
                int(random.normal(anchor.y + 1, 4) - height / 2),
            )
            target = Target(left + width / 2, top + height / 2, size, anchor.group)
            if not _is_vacant(image, targets, (left, top, width, height), 0.7):
                continue
            region, x, y = pixels[top : top + height, left : left + width], int(anchor.x), int(anchor.y)
            surroundings = pixels[max(y - height // 2, 0) : y + height, max(x - width, 0) : x + width]
            if abs(np.median(surroundings, (0, 1)) - region.mean((0, 1))).max() > _MAX_BACKGROUND_DIFFERENCE:
                continue
            # Only the difference from the donor's background is pasted, so that no rectangle shows.
            patch = (patch - _compute_border_median(patch)) * random.uniform(0.6, 1.2)
            opacity = np.outer(_build_ramp(height), _build_ramp(width))[..., None]
            region += opacity * (patch + _compute_border_median(region) - region)
            targets.append(target)
        return _to_image(pixels)

    def _crop_donor(self, anchor: Target, random: Generator) -> tuple[Any, float] | None:
        """A target of about the anchor's size, with a margin; None if the margin leaves its image."""
        weights = self._cumulative_weights[anchor.group]
        image, (x, y, w, h) = self._donors[anchor.group][
            np.searchsorted(weights, random.random() * weights[-1])
        ]
        size = float(np.clip(anchor.size * random.lognormal(-0.1, 0.4), 2.5, min(36, max(w, h))))
        scale = size / max(w, h)
        width, height = int(w * scale * 1.2) + 4, int(h * scale * 1.2) + 4
        left, top = x + (w - width / scale) / 2, y + (h - height / scale) / 2
        right, bottom = left + width / scale, top + height / scale
        if min(left, top, image.width - right, image.height - bottom) < 0:
            return None
        patch = np.array(image.resize((width, height), _BILINEAR, (left, top, right, bottom), 2), np.float32)
        return patch[:, :: random.choice([-1, 1])], size


def draw_shapes(
    image: Image.Image, targets: list[Target], group: int, texture_source: Image.Image, random: Generator
) -> None:
    """Draw copies of one random object, and append them to `targets`. They stand for unknown labels."""
    sprite = _build_texture(texture_source, random)
    sprite.putalpha(_build_outline(random))
    median_size, aspect = math.exp(random.uniform(math.log(3), math.log(30))), random.lognormal(0, 0.45)
    row, row_deviation = random.uniform(0, image.height), random.choice([10, 40, 200])
    opacity = random.uniform(0.6, 1)
    for _ in range(random.integers(2, 6)):
        size = median_size * random.lognormal(0, 0.2)
        width, height = max(round(size * min(aspect, 1)), 2), max(round(size / max(aspect, 1)), 2)
        left, top = int(random.random() * (image.width - width)), int(random.normal(row, row_deviation))
        if _is_vacant(image, targets, (left, top, width, height), 0.5):
            pixels = np.array(sprite.rotate(random.normal(0, 12)).resize((width, height), _BILINEAR))
            copy = _to_image(pixels * np.array([*[random.uniform(0.8, 1.2)] * 3, opacity]))
            image.paste(copy, (left, top), copy)
            targets.append(Target(left + width / 2, top + height / 2, max(width, height), group))


def draw_text(image: Image.Image, random: Generator) -> None:
    """Draw text like a camera's on-screen display, which is never a target."""
    characters = list(2 * string.digits + ":-/    " + string.ascii_letters)
    ImageDraw.Draw(image).text(
        (random.uniform(-20, image.width - 40), random.uniform(0, image.height - 10)),
        "".join(random.choice(characters, random.integers(4, 24))),
        "white" if random.random() < 0.7 else "black",
        _load_font(int(random.choice([7, 9, 12, 16]))),
        stroke_width=int(random.random() < 0.3),
        stroke_fill=(40, 40, 40),
    )


@cache
def _load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _build_texture(source: Image.Image, random: Generator) -> Image.Image:
    """A recoloured square of `source`, or a grid of a few random colours."""
    choice = random.random()
    if choice < 0.45:
        side = random.uniform(0.02, 1 / 3) * min(source.size)
        x, y = random.uniform(0, source.width - side), random.uniform(0, source.height - side)
        pixels = np.array(source.resize((16, 16), _BILINEAR, (x, y, x + side, y + side), 2), float)
        pixels = (pixels - pixels.mean((0, 1))) / (pixels.std() + 4) * random.uniform(20, 70)
        pixels += random.uniform(20, 235) + random.normal(0, 35, 3)
    else:
        tint = random.normal(0, random.uniform(0, 90), 3) * random.normal()
        palette = random.uniform(-40, 295, (random.integers(2, 4), 1)) + tint
        palette += random.normal(0, random.uniform(0, 50), palette.shape)
        count = random.choice([1, 2, 3, 5, 9, 15])
        pixels = palette[random.integers(len(palette), size=(count, count))]
    return _to_image(pixels).resize(
        (_SPRITE_PX,) * 2, Image.Resampling.NEAREST if choice > 0.7 else _BILINEAR
    )


def _build_outline(random: Generator) -> Image.Image:
    """The mask of an ellipse, a rectangle or a random polygon."""
    mask, choice = Image.new("L", (_SPRITE_PX,) * 2), random.random()
    draw = ImageDraw.Draw(mask)
    if choice < 0.55:
        (draw.ellipse if choice < 0.3 else draw.rectangle)((0, 0, *mask.size), 255)
    else:
        count = random.integers(5, 12)
        angles = (np.arange(count) + random.random(count)) / count * 2 * np.pi
        corners = (1 + random.uniform(0.45, 1.1, count) * [np.cos(angles), np.sin(angles)]) * _SPRITE_PX / 2
        draw.polygon(corners.T.ravel().tolist(), 255)
    return mask


def _is_vacant(
    image: Image.Image, targets: Sequence[Target], box: tuple[int, int, int, int], clearance: float
) -> bool:
    """Whether `box` is inside the image, with no target within `clearance` box sides of its centre."""
    left, top, width, height = box
    return min(left, top, image.width - left - width, image.height - top - height) >= 0 and not any(
        abs(x - left - width / 2) < clearance * width and abs(y - top - height / 2) < clearance * height
        for x, y, _, _ in targets
    )


def _build_ramp(length: int) -> Any:
    edge_distance = np.minimum(np.arange(length), np.arange(length)[::-1])
    return np.clip(edge_distance / max(1.5, 0.12 * length), 0, 1)


def _compute_border_median(pixels: Any) -> Any:
    return np.median(np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]), 0)


def _to_image(pixels: Any) -> Image.Image:
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
