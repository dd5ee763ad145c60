"""Builds a recognizer from its name and options."""

import importlib
import inspect
import math
import sys
import typing
from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat, PositiveInt, TypeAdapter, ValidationError
from pydantic.errors import PydanticSchemaGenerationError

from activesearch import plugins
from activesearch.errors import ActiveSearchError, InputError, get_first_issue
from activesearch.recognize.labels import split_names
from activesearch.recognize.protocol import Hit, Look, Needs, Recognizer


def parse_options(pairs: Iterable[str]) -> dict[str, Any]:
    """Parse KEY=VALUE strings. The values of a repeated key become a list."""
    values_by_key: dict[str, list[str]] = {}
    for pair in pairs:
        key, separator, value = pair.partition("=")
        if not (key and separator):
            raise InputError(f"{pair!r} is not an option; write KEY=VALUE")
        values_by_key.setdefault(key.strip(), []).append(value)
    return {key: values if len(values) > 1 else values[0] for key, values in values_by_key.items()}


def build_recognizer(name: str, options: Mapping[str, Any] | None = None) -> Recognizer:
    """Build the recognizer `name`: an entry point, `module:Class`, `module:instance` or `module:function`."""
    options = options or {}
    is_import_path = ":" in name
    try:
        target = _import_attribute(name) if is_import_path else plugins.load("recognizers", name)
        if is_import_path and inspect.isroutine(target):
            arguments = coerce_options(name, FunctionRecognizer, options, skip_count=1)
            target = FunctionRecognizer(target, **arguments)
        elif callable(target) and (inspect.isclass(target) or not hasattr(target, "recognize")):
            target = target(**coerce_options(name, target, options))
        elif options:
            raise InputError(f"{name} takes no options")
    except ActiveSearchError:
        raise
    except Exception as error:
        raise InputError(f"cannot start {name}: {type(error).__name__}: {error}") from error
    if not (hasattr(target, "recognize") and isinstance(getattr(target, "needs", None), Needs)):
        raise InputError(f"{name} is not a recognizer: it must have `needs` and `recognize(look)`")
    return typing.cast(Recognizer, target)


class FunctionRecognizer:
    """Adapts `function(image)`, which returns `Hit` objects or their fields as tuples or dicts."""

    def __init__(
        self,
        function: Callable[..., Iterable[Any]],
        labels: list[str] | str = "",
        min_px: PositiveFloat = 32.0,
        max_px: PositiveFloat = math.inf,
        input_px: PositiveInt | None = None,
        whole: bool = True,
    ) -> None:
        self._function = function
        self.needs = Needs(split_names(labels) or (function.__name__,), min_px, max_px, input_px, whole)

    def recognize(self, look: Look) -> list[Hit]:
        detections = self._function(look.image)
        if detections is None:
            raise TypeError(f"{self._function.__name__} returned None; return [] if there is no detection")
        hits = [_to_hit(detection) for detection in detections]
        if unknown_labels := {hit.label for hit in hits} - set(self.needs.labels):
            raise ValueError(f"label {unknown_labels.pop()!r} is not declared; add it to the option `labels`")
        return hits


def coerce_options(
    name: str, factory: Any, options: Mapping[str, Any], skip_count: int = 0
) -> dict[str, Any]:
    """Convert `options` to the annotated types of `factory`'s parameters, except the first `skip_count`.

    Raise `InputError`, which starts with `name`, for an unknown, missing or invalid option.
    """
    arguments = {key.lower().replace("-", "_"): value for key, value in options.items()}
    parameters = list(inspect.signature(factory, eval_str=True).parameters.values())[skip_count:]
    keyword_parameters = {
        parameter.name: parameter
        for parameter in parameters
        if parameter.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    }
    accepts_any_key = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters)
    if not accepts_any_key and (unknown_keys := arguments.keys() - keyword_parameters.keys()):
        valid_keys = ", ".join(keyword_parameters) or "none"
        raise InputError(f"{name} has no option {min(unknown_keys)!r}; its options are: {valid_keys}")
    for key, parameter in keyword_parameters.items():
        if key not in arguments:
            if parameter.default is Parameter.empty:
                raise InputError(f"{name} requires the option {key!r}")
        elif parameter.annotation is not Parameter.empty:
            try:
                arguments[key] = TypeAdapter(parameter.annotation).validate_python(arguments[key])
            except PydanticSchemaGenerationError:
                continue  # pydantic does not support this type, so the factory must validate the value.
            except ValidationError as error:
                reason = get_first_issue(error).reason
                raise InputError(f"{name}: option {key}={arguments[key]!r}: {reason}") from None
    return arguments


def _to_hit(detection: Any) -> Hit:
    if isinstance(detection, Hit):
        return detection
    return Hit(**detection) if isinstance(detection, Mapping) else Hit(*detection)


def _import_attribute(import_path: str) -> Any:
    """Import `module:attribute` from the working directory or `sys.path`, or `path/file.py:attribute`."""
    module_name, _, attribute = import_path.rpartition(":")
    directory = Path.cwd()
    if module_name.endswith(".py"):
        file = Path(module_name)
        directory, module_name = file.resolve().parent, file.stem
    if str(directory) not in sys.path:
        sys.path.insert(0, str(directory))
    return getattr(importlib.import_module(module_name), attribute)
