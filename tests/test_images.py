import struct
import zlib

import cv2
import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

from activesearch import images
from activesearch.errors import InputError

RGB = np.zeros((48, 80, 3), np.uint8)
RGB[:16, :32], RGB[32:, 48:], RGB[16:32] = (220, 30, 30), (30, 30, 220), (128, 128, 128)
BGR = RGB[..., ::-1]


def is_close(image, expected):
    return image.shape == expected.shape and abs(image.astype(int) - expected).mean() < 3


@pytest.mark.parametrize("name", ["a.jpg", "a.PNG", "a.tiff", "a.webp", "a.bmp", "Hafen ü 港.png"])
def test_each_format_reads_as_bgr(tmp_path, name):
    PIL.Image.fromarray(RGB).save(tmp_path / name, lossless=True, subsampling=0)
    assert is_close(images.read(tmp_path / name), BGR)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize(("orientation", "quarter_turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_applied(tmp_path, suffix, orientation, quarter_turns):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"a.{suffix}"
    PIL.Image.fromarray(np.rot90(RGB, quarter_turns)).save(path, exif=exif, lossless=True)
    assert is_close(images.read(path), BGR)
    assert images.read_header(path)[:2] == (80, 48)


@pytest.mark.parametrize(
    ("mode", "suffix"), [("P", "png"), ("CMYK", "jpg"), ("CMYK", "tif"), ("RGBA", "png")]
)
def test_other_colour_modes_read_as_same_bgr(tmp_path, mode, suffix):
    PIL.Image.fromarray(RGB).convert(mode, palette=PIL.Image.Palette.ADAPTIVE).save(tmp_path / f"a.{suffix}")
    assert is_close(images.read(tmp_path / f"a.{suffix}"), BGR)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("expected", [BGR, RGB[..., 0]], ids=["colour", "grey"])
@pytest.mark.parametrize("gain", [np.uint8(1), np.uint16(257)])
def test_grey_and_16_bit_levels_are_preserved(tmp_path, suffix, expected, gain):
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), expected * gain)
    assert (images.read(tmp_path / f"a.{suffix}") == np.atleast_3d(expected)).all()


def test_transparency_is_composited_over_white(tmp_path):
    PIL.Image.fromarray(np.array([[[0, 0, 0, 0], [0, 0, 0, 255]]], np.uint8)).save(tmp_path / "a.png")
    assert images.read(tmp_path / "a.png").tolist() == [[[255] * 3, [0] * 3]]


@pytest.mark.parametrize("side", [16_000, 60_000])
def test_oversized_image_is_rejected_from_header(tmp_path, side):
    png = bytearray(cv2.imencode(".png", BGR)[1].tobytes())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    with pytest.raises(InputError, match="250 megapixels"):
        images.read(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [(b"", "not a JPEG"), (b"text", "not a JPEG"), (images.encode(BGR)[:-60], "truncated")],
)
def test_corrupt_file_error_names_file(tmp_path, data, expected_message):
    (tmp_path / "a.jpg").write_bytes(data)
    with pytest.raises(InputError, match=rf"a\.jpg.*{expected_message}"):
        images.read(tmp_path / "a.jpg")


def test_directory_lists_images_in_order_without_hidden_files(tmp_path):
    (tmp_path / "day").mkdir()
    for name in ("b.JPG", "a.png", "._a.png", "notes.txt", "day/c.webp"):
        (tmp_path / name).touch()
    assert [path.name for path in images.find_images([tmp_path])] == ["a.png", "b.JPG", "c.webp"]
    with pytest.raises(InputError, match="no such file"):
        images.find_images([tmp_path / "night"])


def test_jpeg_round_trip_and_pixel_limit():
    assert is_close(images.decode(images.encode(BGR)), BGR)
    with pytest.raises(InputError, match="80×48"):
        images.decode(images.encode(BGR), max_pixels=1000)


@given(st.integers(0, 700), st.binary(min_size=1, max_size=8))
def test_corrupt_jpeg_is_decoded_or_rejected(offset, noise):
    data = images.encode(BGR)
    try:
        image = images.decode(data[:offset] + noise + data[offset + len(noise) :], max_pixels=10**5)
    except InputError:
        return
    assert (image.dtype, image.shape[2]) == (np.uint8, 3)
