"""Image I/O: the only reader of users' image files, and the JPEG codec for messages."""

import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import pi_heif
import PIL.Image
from PIL import ExifTags, ImageOps, JpegImagePlugin, TiffImagePlugin

from activesearch import bit_depth
from activesearch.errors import InputError
from activesearch.geometry import Image

MAX_PIXELS = 250_000_000
MAX_FRAME_PIXELS = 40_000_000
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".tif", ".tiff", ".webp", ".bmp"}
    | {".heic", ".heif", ".hif", ".avif"}
)
_RAW_SUFFIXES = frozenset({".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2", ".srw"})
_UNSUPPORTED_SUFFIXES = _RAW_SUFFIXES | {".exr", ".gif", ".jp2", ".jxl", ".pgm", ".ppm", ".psd", ".tga"}
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "AVIF", "HEIF")
_FORMAT_NAMES = "JPEG, PNG, TIFF, WebP, BMP, HEIC or AVIF"
_DECODE_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    RuntimeError,
)  # libavif and libheif raise the last
_STRIP_PIXELS = 4_000_000
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)

PIL.Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's default limit is lower
warnings.simplefilter("error", PIL.Image.DecompressionBombWarning)
pi_heif.register_heif_opener()


def find_images(paths: Iterable[Path]) -> list[Path]:
    """Return `paths` with each directory replaced by the images under it, sorted by name."""
    image_paths: list[Path] = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or directory")
        matches = select_images(list_files(path)) if path.is_dir() else [path]
        if not matches:
            raise InputError(f"{path}: no {_FORMAT_NAMES} images in this directory")
        image_paths += matches
    return image_paths


def list_files(directory: Path) -> list[Path]:
    """Return the sorted files under `directory`, except hidden ones. Symbolic links are followed."""
    files: list[Path] = []
    for parent, directory_names, file_names in directory.walk(follow_symlinks=True):
        if parent != directory and any(map(parent.samefile, parent.parents)):  # a link to an ancestor
            directory_names.clear()
            continue
        directory_names[:] = [name for name in directory_names if not name.startswith(".")]
        paths = (parent / name for name in file_names if not name.startswith("."))
        files += (path for path in paths if path.is_file() or not path.exists())  # reading a FIFO blocks
    return sorted(files)


def select_images(files: list[Path]) -> list[Path]:
    """Return the images among `files`.

    An image in an unsupported format is included, so that reading it reports the format, unless a supported
    one has the same stem, as in a camera's RAW and JPEG pair.
    """
    supported_stems = {path.with_suffix("") for path in files if path.suffix.lower() in SUFFIXES}
    return [
        path
        for path in files
        if path.suffix.lower() in SUFFIXES
        or (path.suffix.lower() in _UNSUPPORTED_SUFFIXES and path.with_suffix("") not in supported_stems)
    ]


@contextmanager
def _open_image(path: Path) -> Iterator[PIL.Image.Image]:
    """Open `path` lazily, and convert decoding errors in the `with` block to `InputError`."""
    size_error = InputError(f"{path}: over the limit of {MAX_PIXELS // 10**6} megapixels; shrink or crop it")
    if path.suffix.lower() in _RAW_SUFFIXES:  # most are TIFF files whose first page is a thumbnail
        raise InputError(f"{path}: camera RAW files are not supported; export it as JPEG or TIFF")
    try:
        with warnings.catch_warnings(action="ignore"), PIL.Image.open(path, formats=_FORMATS) as pil_image:
            if pil_image.width * pil_image.height > MAX_PIXELS:
                raise size_error
            yield pil_image
    except PIL.Image.DecompressionBombError:
        raise size_error from None
    except PIL.UnidentifiedImageError:
        raise InputError(f"{path}: not a {_FORMAT_NAMES} image") from None
    except (*_DECODE_ERRORS, cv2.error) as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise InputError(f"{path}: cannot be read: {cause}") from None


def read_header(path: Path | str) -> tuple[int, int, int]:
    """Return the upright width and height, and the EXIF orientation, without decoding the image."""
    with _open_image(Path(path)) as pil_image:
        # PNG's own `getexif` would decode the whole image, to look for tags after it.
        orientation = int(PIL.Image.Image.getexif(pil_image).get(ExifTags.Base.Orientation, 1))
        # Pillow already reports the upright size of a TIFF.
        is_transposed = orientation in _TRANSPOSED_ORIENTATIONS and pil_image.format != "TIFF"
        width, height = pil_image.size[::-1] if is_transposed else pil_image.size
        return width, height, orientation


def read(path: Path | str) -> Image:
    """Return the image at `path` as upright 8-bit BGR, with transparency composited over white."""
    with _open_image(Path(path)) as pil_image:
        if pil_image.mode in ("I", "F"):
            raise ValueError("its samples are signed or 32-bit; save it with 8 or 16 bits per channel")
        pil_image = _load_upright_8_bit(pil_image, Path(path))
        width, height = pil_image.size
        image = np.empty((height, width, 3), np.uint8)
        strip_height = max(1, _STRIP_PIXELS // width)
        for top in range(0, height, strip_height):  # by strips, because each conversion makes a copy
            bottom = min(top + strip_height, height)
            image[top:bottom] = _to_bgr(pil_image.crop((0, top, width, bottom)))
        return image


def _load_upright_8_bit(pil_image: PIL.Image.Image, path: Path) -> PIL.Image.Image:
    """Decode `pil_image`, apply its EXIF orientation and reduce 16-bit samples to 8 bits."""
    tags = pil_image.tag_v2 if isinstance(pil_image, TiffImagePlugin.TiffImageFile) else None
    if tags is not None:
        is_16_bit = 16 in tags.get(TiffImagePlugin.BITSPERSAMPLE, ())
    else:  # decoding clears `tile`
        is_16_bit = any(str(tile.args).endswith(";16B") for tile in getattr(pil_image, "tile", ()))
    ImageOps.exif_transpose(pil_image, in_place=True)
    if pil_image.mode.startswith("I;16"):
        grey = bit_depth.convert_to_8_bit(np.asarray(pil_image))
        is_white_zero = tags is not None and tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
        return PIL.Image.fromarray(~grey if is_white_zero else grey)
    if not is_16_bit or pil_image.mode not in ("RGB", "RGBA"):
        return pil_image
    # Pillow keeps only the high byte of a color sample, so OpenCV decodes the file if the low byte matters.
    if bit_depth.is_full_scale(np.reshape(pil_image.histogram(), (-1, 256))[:3].sum(axis=0)):
        return pil_image
    samples = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR_RGB)
    if samples is None or not np.array_equal(samples // 256, np.asarray(pil_image)[..., :3]):
        raise ValueError("its layout of 16-bit samples is not supported; save it as PNG")
    converted = PIL.Image.fromarray(bit_depth.convert_to_8_bit(samples))
    if pil_image.mode == "RGBA":
        converted.putalpha(pil_image.getchannel("A"))
    return converted


def _to_bgr(pil_image: PIL.Image.Image) -> Image:
    if pil_image.has_transparency_data:
        white = PIL.Image.new("RGBA", pil_image.size, "white")
        pil_image = PIL.Image.alpha_composite(white, pil_image.convert("RGBA"))
    rgb = pil_image if pil_image.mode == "RGB" else pil_image.convert("RGB")
    return cv2.cvtColor(np.asarray(rgb), cv2.COLOR_RGB2BGR)


def encode(image: Image, quality: int = 90) -> bytes:
    """Encode `image` as JPEG, with `quality` from 0 to 100."""
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def decode(data: bytes, max_pixels: int = MAX_FRAME_PIXELS) -> Image:
    """Decode an untrusted JPEG. Raise `InputError` if it is corrupt or its header exceeds `max_pixels`."""
    try:
        with JpegImagePlugin.JpegImageFile(io.BytesIO(data)) as pil_image:
            width, height = pil_image.size
            if width * height > max_pixels:
                raise InputError(f"a JPEG of {width}×{height} is over the limit of {max_pixels:,} pixels")
            return _to_bgr(pil_image)
    except PIL.Image.DecompressionBombError, PIL.Image.DecompressionBombWarning:
        raise InputError(f"a JPEG is over the limit of {max_pixels:,} pixels") from None
    except _DECODE_ERRORS as error:
        raise InputError(f"not a valid JPEG image: {error}") from None


def shrink(image: Image, max_side_px: int) -> Image:
    """Return `image`, downscaled if necessary so that its longer side is at most `max_side_px`."""
    height, width = image.shape[:2]
    scale = max_side_px / max(height, width)
    if scale >= 1:
        return image
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)
