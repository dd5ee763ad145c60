"""Renders the HTML templates, and encodes images as data URLs."""

import base64
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from activesearch import images
from activesearch.geometry import Image


@cache
def _get_environment() -> Environment:
    return Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_template(template: str, **values: Any) -> str:
    """Render the file `template` of `templates/`. `values` are escaped unless they are `Markup`."""
    return _get_environment().get_template(template).render(values)


def encode_data_url(image: Image, max_size_px: int, quality: int = 80) -> str:
    """Return `image` as a JPEG data URL, with its longer side reduced to at most `max_size_px`."""
    return to_jpeg_data_url(images.encode(images.shrink(image, max_size_px), quality))


def to_jpeg_data_url(jpeg: bytes) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()
