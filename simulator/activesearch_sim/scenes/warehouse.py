"""The demo's scene: pallet racking, where a few cartons have a QR tag and most have another sticker."""

from dataclasses import dataclass

import cv2
import numpy as np

from activesearch.geometry import Box, Image

WIDTH, HEIGHT, HFOV = 6400, 3600, 60.0
TAG_COUNT = 12
type Colour = tuple[int, int, int]
type Rectangle = tuple[int, int, int, int]

_BLACK, _WHITE, _YELLOW, _RED = (28, 26, 26), (240, 243, 244), (40, 205, 250), (45, 50, 205)
_STEEL_COLOUR, _BEAM_COLOUR, _WOOD_COLOUR = (125, 72, 32), (30, 105, 215), (105, 150, 180)
_CARTON_COLOURS = (
    (98, 140, 180),
    (88, 126, 168),
    (112, 154, 192),
    (80, 114, 152),
    (122, 160, 190),
    (104, 136, 166),
)
_TOTE_COLOURS = ((140, 100, 50), (96, 96, 92), (80, 115, 62))
_BAY_COUNT, _LEVEL_COUNT, _FLOOR_Y, _POST_WIDTH = 5, 4, 3330, 56
_QR_MODULE_PX, _STICKER_PX = 3, 150
_QR_VERSION = 4
"""33 modules per side, which is enough for a URL."""


@dataclass(frozen=True)
class Tag:
    """A QR code's text, and its box in scene pixels."""

    text: str
    box: Box


class _SceneBuilder:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.image = np.empty((HEIGHT, WIDTH, 3), np.uint8)

    def sample_integer(self, low: float, high: float) -> int:
        return int(self.rng.uniform(low, high))

    def fill_rectangle(
        self, x: int, y: int, width: int, height: int, colour: Colour, brightness: float = 1.0
    ) -> None:
        cv2.rectangle(
            self.image,
            (x, y),
            (x + width - 1, y + height - 1),
            [channel * brightness for channel in colour],
            cv2.FILLED,
        )

    def draw_text(self, text: str, x: int, y: int, scale: float, colour: Colour = _BLACK) -> None:
        cv2.putText(self.image, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, scale, colour, 2, cv2.LINE_AA)

    def draw_racking(self) -> list[Rectangle]:
        """Draw the racks and their loads, and return the faces of the cartons."""
        self.fill_rectangle(0, 0, WIDTH, _FLOOR_Y, (62, 58, 56))
        for x in range(0, WIDTH, 120):
            self.fill_rectangle(x, 0, 30, _FLOOR_Y, (52, 49, 47))
        self.fill_rectangle(0, _FLOOR_Y, WIDTH, HEIGHT - _FLOOR_Y, (138, 140, 140))
        self.fill_rectangle(0, _FLOOR_Y + 150, WIDTH, 30, _YELLOW, 0.85)
        bay_width, level_height = (WIDTH - 200) // _BAY_COUNT, (_FLOOR_Y - 90) // _LEVEL_COUNT
        faces = []
        for row in range(_LEVEL_COUNT):
            shelf_y = _FLOOR_Y - row * level_height
            for column in range(_BAY_COUNT):
                left = 100 + column * bay_width
                for slot in range(2):
                    if self.rng.random() > 0.08:
                        faces += self.draw_pallet(
                            left + 60 + slot * (bay_width // 2 - 30),
                            shelf_y,
                            bay_width // 2 - 70,
                            level_height - 130,
                        )
                self.fill_rectangle(left, shelf_y - level_height, bay_width, 62, _BEAM_COLOUR)
                self.fill_rectangle(left, shelf_y - level_height + 52, bay_width, 10, _BEAM_COLOUR, 0.7)
                self.fill_rectangle(left + bay_width // 2 - 60, shelf_y - level_height + 8, 120, 40, _WHITE)
                self.draw_text(
                    f"{'ABCDE'[column]}-0{row + 1}",
                    left + bay_width // 2 - 42,
                    shelf_y - level_height + 39,
                    0.95,
                )
        for x in range(100 - _POST_WIDTH // 2, WIDTH, bay_width):
            self.fill_rectangle(x, 40, _POST_WIDTH, _FLOOR_Y - 20, _STEEL_COLOUR)
            for y in range(70, _FLOOR_Y, 56):
                self.fill_rectangle(x + 20, y, 16, 24, _STEEL_COLOUR, 0.45)
        return faces

    def draw_pallet(self, x: int, shelf_y: int, pallet_width: int, max_height: int) -> list[Rectangle]:
        self.fill_rectangle(x, shelf_y - 58, pallet_width, 18, _WOOD_COLOUR)
        for foot_x in (0, pallet_width // 2 - 35, pallet_width - 70):
            self.fill_rectangle(x + foot_x, shelf_y - 40, 70, 40, _WOOD_COLOUR, 0.8)
        palette = _TOTE_COLOURS if self.rng.random() < 0.15 else _CARTON_COLOURS
        colour = palette[self.sample_integer(0, len(palette))]
        faces, left_width = [], self.sample_integer(0.4 * pallet_width, 0.6 * pallet_width)
        for left, width in ((x, left_width), (x + left_width, pallet_width - left_width)):
            top, height = shelf_y - 58, self.sample_integer(195, 300)
            while shelf_y - top + height <= max_height + 58 and (
                top == shelf_y - 58 or self.rng.random() < 0.85
            ):
                top -= height
                faces.append(
                    self.draw_carton(left + self.sample_integer(0, 10), top, width - 12, height, colour)
                )
        return faces

    def draw_carton(self, x: int, y: int, width: int, height: int, colour: Colour) -> Rectangle:
        brightness = self.rng.uniform(0.85, 1.12)
        self.fill_rectangle(x, y, width, height, colour, 0.6 * brightness)
        self.fill_rectangle(x + 3, y + 3, width - 6, height - 7, colour, brightness)
        self.fill_rectangle(
            x + width // 2 - 18, y + 3, 36, self.sample_integer(40, 90), colour, 1.15 * brightness
        )
        return x, y, width, height

    def sample_sticker_position(self, face: Rectangle) -> tuple[int, int]:
        x, y, width, height = face
        offset_x = self.sample_integer(8, width - _STICKER_PX - 8)
        offset_y = self.sample_integer(8, height - _STICKER_PX - 22)
        return x + offset_x, y + offset_y

    def draw_qr_tag(self, x: int, y: int, text: str) -> Tag:
        encoder_parameters = cv2.QRCodeEncoder.Params()
        encoder_parameters.version = _QR_VERSION
        code = cv2.QRCodeEncoder.create(encoder_parameters).encode(text)
        left, top, side, _ = cv2.boundingRect(255 - code)
        modules = code[top : top + side, left : left + side].repeat(_QR_MODULE_PX, 0).repeat(_QR_MODULE_PX, 1)
        size = len(modules)
        inset = (_STICKER_PX - size) // 2
        self.fill_rectangle(x, y, _STICKER_PX, _STICKER_PX + 16, _YELLOW)
        self.image[y + inset : y + inset + size, x + inset : x + inset + size][modules == 0] = _BLACK
        self.draw_text(text, x + inset, y + _STICKER_PX + 6, 0.6)
        return Tag(text, (x + inset, y + inset, size, size))

    def draw_barcode(self, x: int, y: int) -> None:
        height = self.sample_integer(90, _STICKER_PX)
        self.fill_rectangle(x, y, _STICKER_PX, height, _YELLOW if self.rng.random() < 0.08 else _WHITE)
        for bar_x in range(14, _STICKER_PX - 18, 7):
            self.fill_rectangle(x + bar_x, y + 12, self.sample_integer(2, 6), height - 48, _BLACK)
        self.draw_text(str(self.sample_integer(1e7, 1e8)), x + 20, y + height - 12, 0.6)

    def draw_address_label(self, x: int, y: int) -> None:
        self.fill_rectangle(x, y, self.sample_integer(125, _STICKER_PX), _STICKER_PX, _WHITE)
        for line_index, word in enumerate(("SHIP TO", "DOCK", "LOT", "QTY", "KG")):
            self.draw_text(
                f"{word} {self.sample_integer(1, 99) if line_index else ''}",
                x + 10,
                y + 28 + 27 * line_index,
                0.7,
            )

    def draw_hazard_label(self, x: int, y: int) -> None:
        corners = np.array([[0, -1], [1, 0], [0, 1], [-1, 0]])
        colour = (_RED, _YELLOW, (80, 150, 40))[self.sample_integer(0, 3)]
        for radius, shade in ((72, _WHITE), (62, colour)):
            cv2.fillConvexPoly(self.image, corners * radius + (x + 75, y + 75), shade, cv2.LINE_AA)
        self.draw_text(str(self.sample_integer(2, 9)), x + 60, y + 92, 1.6)

    def draw_fragile_label(self, x: int, y: int) -> None:
        self.fill_rectangle(x, y, _STICKER_PX, 70, _RED)
        self.draw_text("FRAGILE", x + 14, y + 45, 0.9, _WHITE)

    def draw_decoy_code(self, x: int, y: int) -> None:
        """Draw a random grid that resembles a QR code at low resolution, but does not decode."""
        self.fill_rectangle(x, y, 140, 140, _WHITE)
        for row, column in np.argwhere(self.rng.random((10, 10)) < 0.5).tolist():
            self.fill_rectangle(x + 20 + 10 * column, y + 20 + 10 * row, 10, 10, _BLACK)

    def apply_lighting(self) -> None:
        """Multiply the image by uneven illumination and a fine noise texture."""
        lamp_gains = cv2.resize(self.rng.uniform(205, 255, (4, 7)), (800, 450), interpolation=cv2.INTER_CUBIC)
        noisy_gains = np.clip(lamp_gains + self.rng.normal(0, 2.5, lamp_gains.shape), 0, 255).astype(np.uint8)
        shade = cv2.resize(cv2.cvtColor(noisy_gains, cv2.COLOR_GRAY2BGR), (WIDTH, HEIGHT))
        cv2.multiply(self.image, shade, self.image, scale=1 / 255)


def generate_scene(seed: int = 0) -> tuple[Image, list[Tag]]:
    """Return an image that is `HFOV` degrees wide, and its tags. A 640 px frame has 0.3 px per QR module."""
    builder = _SceneBuilder(seed)
    faces = builder.draw_racking()
    sticker_drawers = (
        builder.draw_barcode,
        builder.draw_barcode,
        builder.draw_address_label,
        builder.draw_hazard_label,
        builder.draw_fragile_label,
        builder.draw_decoy_code,
    )
    serial_numbers = builder.rng.choice(9000, TAG_COUNT, replace=False) + 1000
    tags: list[Tag] = []
    for index in builder.rng.permutation(len(faces)):
        x, y = builder.sample_sticker_position(faces[index])
        if len(tags) < TAG_COUNT:
            tags.append(builder.draw_qr_tag(x, y, f"PAL-{serial_numbers[len(tags)]}"))
        elif builder.rng.random() < 0.8:
            sticker_drawers[builder.sample_integer(0, len(sticker_drawers))](x, y)
    builder.apply_lighting()
    return builder.image, tags
