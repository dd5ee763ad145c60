"""Generates the config reference: `python -m activesearch.service.reference > docs/config.md`."""

import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from activesearch import plugins
from activesearch.service.config import COMPUTED_DEFAULTS, Config
from activesearch.service.config_file import find_model

_INTRODUCTION = """\
# Config reference

<!-- Generated from the settings models: python -m activesearch.service.reference > docs/config.md -->

A config is one UTF-8 TOML file per camera. This is a complete one:

```toml
[camera]
driver = "sim"

[recognizer]
name = "codes"
```

- Keys and fixed choices are case-insensitive, and `-` may replace `_` in a key.
- A relative path is resolved against the config file's directory.
- An unknown key or an invalid value stops the command with one line that names the file, the key and the fix.
- The environment variable `ACTIVESEARCH_SECTION__KEY`, with two underscores, overrides a key. A top-level key
  has no section, as in `ACTIVESEARCH_NAME`. Text is used literally, and lists and tables are written in TOML.
  A misspelt variable also stops the command.

```sh
export ACTIVESEARCH_NAME=quay
export ACTIVESEARCH_STORE__MAX_DAYS=7
export ACTIVESEARCH_SEARCH__TARGETS='["qr", "aruco"]'
```

A *look* is one camera move, the frame captured there, and its recognition. A *wide frame* is a look at
minimum zoom, and a *sector* is the area that one wide frame covers. A *worker* is a process that runs the
recognizer.
"""

_TYPE_NAMES: dict[Any, str] = {
    bool: "true or false",
    int: "integer",
    float: "number",
    Path: "path",
    dict: "table",
}
_BOUND_SYMBOLS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
_TABLE_HEADER = ["| Key | Type | Default | Meaning |", "|---|---|---|---|"]


def render_reference() -> str:
    """Return the content of docs/config.md."""
    sections = [_INTRODUCTION, _render_section("Top level", Config)]
    for name, field in Config.model_fields.items():
        if name == "camera":
            for driver_name in plugins.list_names("cameras"):
                driver_model = plugins.load("cameras", driver_name).settings_model
                sections.append(_render_section(f'`[camera]` with `driver = "{driver_name}"`', driver_model))
        elif model := find_model(field.annotation):
            is_array = get_origin(field.annotation) is list
            sections.append(_render_section(f"`[[{name}]]`" if is_array else f"`[{name}]`", model))
    return "\n".join(sections)


def _render_section(title: str, model: type[BaseModel]) -> str:
    description = inspect.getdoc(model) or ""
    return "\n".join([f"## {title}", "", description, "", *_TABLE_HEADER, *_render_rows(model), ""])


def _render_rows(model: type[BaseModel]) -> Iterator[str]:
    """Yield one table row per field. Fields that `model` declares precede inherited ones."""
    declared_names = inspect.get_annotations(model)
    for name in sorted(model.model_fields, key=lambda name: name not in declared_names):
        field = model.model_fields[name]
        if model is Config and find_model(field.annotation):
            continue
        if not field.description:
            raise ValueError(f"{model.__name__}.{name} has no docstring")
        type_text = ", ".join([_format_type(field.annotation), *_format_bounds(field)])
        cells = [f"`{name}`", type_text, _format_default(model, name), " ".join(field.description.split())]
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _format_type(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _format_type(arguments[0])
    if origin is Literal:
        return " or ".join(f"`{json.dumps(choice)}`" for choice in arguments)
    if origin in (Union, UnionType):
        return " or ".join(_format_type(member) for member in arguments if member is not NoneType)
    if origin is tuple and ... not in arguments:
        return f"[{', '.join(map(_format_type, arguments))}]"
    if origin in (list, tuple):
        return f"[{_format_type(arguments[0])}, …]"
    return _TYPE_NAMES.get(origin or annotation, "table" if find_model(annotation) else "text")


def _format_bounds(field: FieldInfo) -> Iterator[str]:
    for constraint in field.metadata:
        for attribute, symbol in _BOUND_SYMBOLS.items():
            if hasattr(constraint, attribute):
                yield f"{symbol} {getattr(constraint, attribute):g}"


def _format_default(model: type[BaseModel], field_name: str) -> str:
    if model is Config:  # The docstrings of the top-level keys describe their defaults.
        return ""
    if description := COMPUTED_DEFAULTS.get((model, field_name)):
        return description
    field = model.model_fields[field_name]
    if field.is_required():
        return "required"
    value = to_jsonable_python(field.get_default(call_default_factory=True))
    return "" if value in (None, "", [], {}) else f"`{json.dumps(value)}`"


if __name__ == "__main__":
    print(render_reference(), end="")
