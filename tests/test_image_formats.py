"""Bit depths, HEIC and AVIF, and the listing of images in a directory."""

from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest

from activesearch import images
from activesearch.errors import InputError
from tests.test_images import BGR, RGB, is_close

HEIC_PATH = Path(__file__).with_name("pictures") / "rotated.heic"
"""`RGB`, stored on its side with a rotation. It is a file because pi-heif has no encoder."""
COLOR = np.random.default_rng(0).integers(0, 256, (48, 80, 3), np.uint16)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("expected", [COLOR, COLOR[..., 0]], ids=["color", "grey"])
@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (4, 0), (16, 0), (64, 0), (2, 7400), (9, 32000)])
def test_partial_16_bit_range_reads_as_8_bit_original(tmp_path, suffix, expected, gain, offset):
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), expected * gain + offset)
    assert (images.read(tmp_path / f"a.{suffix}") == np.atleast_3d(expected)).all()


def test_dead_pixels_and_no_data_border_do_not_reduce_contrast(tmp_path):
    samples = COLOR[..., 0] * 2 + 7400
    samples[:8], samples[8, :2] = 0, (65535, 16383)
    cv2.imwrite(str(tmp_path / "a.tif"), samples)
    assert (images.read(tmp_path / "a.tif")[9:] == COLOR[9:, :, :1]).all()


def test_small_warm_target_keeps_its_detail(tmp_path):
    samples = np.random.default_rng(0).integers(7400, 7500, (200, 200), np.uint16)
    samples[0, :2] = 7550, 7650
    cv2.imwrite(str(tmp_path / "a.png"), samples)
    assert images.read(tmp_path / "a.png")[0, :2, 0].tolist() == [153, 255]


def test_12_bit_color_keeps_alpha_and_orientation(tmp_path):
    alpha = np.full((48, 80), 65535, np.uint16)
    alpha[:8] = 0
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    metadata = [np.frombuffer(exif.tobytes()[6:], np.uint8)]
    samples = np.ascontiguousarray(np.rot90(np.dstack([COLOR * 16, alpha])))
    cv2.imwriteWithMetadata(str(tmp_path / "a.png"), samples, [cv2.IMAGE_METADATA_EXIF], metadata)
    image = images.read(tmp_path / "a.png")
    assert (image[:8] == 255).all()
    assert (image[8:] == COLOR[8:]).all()


def test_white_is_zero_16_bit_tiff_is_inverted(tmp_path):
    PIL.Image.fromarray(COLOR[..., 0] * 257).save(tmp_path / "a.tif", tiffinfo={262: 0})
    assert (images.read(tmp_path / "a.tif") == 255 - COLOR[..., :1]).all()


def test_heic_reads_upright():
    assert is_close(images.read(HEIC_PATH), BGR)
    assert images.read_header(HEIC_PATH)[:2] == (80, 48)


def test_avif_reads_upright(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.fromarray(np.rot90(RGB)).save(tmp_path / "a.avif", exif=exif, quality=95, subsampling="4:4:4")
    assert is_close(images.read(tmp_path / "a.avif"), BGR)
    assert images.read_header(tmp_path / "a.avif")[:2] == (80, 48)


@pytest.mark.parametrize("suffix", ["heic", "avif"])
def test_truncated_heic_or_avif_is_rejected_in_one_line(tmp_path, suffix):
    PIL.Image.fromarray(RGB).save(tmp_path / "complete.avif")
    data = (HEIC_PATH if suffix == "heic" else tmp_path / "complete.avif").read_bytes()
    for length in range(0, len(data) - 8, 23):
        (tmp_path / f"a.{suffix}").write_bytes(data[:length])
        with pytest.raises(InputError, match=rf"a\.{suffix}: [^\n]+\Z"):
            images.read(tmp_path / f"a.{suffix}")


def test_raw_file_is_not_read_as_its_thumbnail(tmp_path):
    PIL.Image.fromarray(RGB).save(tmp_path / "a.dng", "TIFF")
    with pytest.raises(InputError, match=r"a\.dng: camera RAW"):
        images.read(tmp_path / "a.dng")


def test_directory_listing_omits_no_image(tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "store").mkdir()
    for name in ("set/a.HEIC", "set/b.avif", "set/c.jpg", "set/c.NEF", "set/d.gif", "store/e.jpg"):
        (tmp_path / name).touch()
    (tmp_path / "set/linked").symlink_to(tmp_path / "store")
    (tmp_path / "set/loop").symlink_to(tmp_path / "set")
    names = [path.name for path in images.find_images([tmp_path / "set"])]
    assert names == ["a.HEIC", "b.avif", "c.jpg", "d.gif", "e.jpg"]
