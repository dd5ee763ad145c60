"""Validates a TOML file and its environment overrides against a settings model, with one-line errors."""

import difflib
import logging
import tomllib
import zoneinfo
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, SecretStr, ValidationError
from pydantic_core import ErrorDetails

from activesearch.errors import InputError

log = logging.getLogger(__name__)

ENVIRONMENT_PREFIX = "ACTIVESEARCH_"
MAX_FILE_CHARACTERS = 1_000_000
MAX_NESTING_DEPTH = 32
_COMMAND_VARIABLES = ("address", "key", "server_key", "models", "export_python")
"""Variables with `ENVIRONMENT_PREFIX` that commands read, and that are not config keys."""
_MIN_TYPO_SIMILARITY = 0.85

type KeyPath = tuple[str | int, ...]
"""The table keys and list indices that lead from the top level to a value."""


@dataclass(frozen=True)
class Override:
    """An environment variable that sets a key. `text` is parsed once the key's type is known."""

    variable: str
    text: str


def find_model(annotation: Any) -> type[BaseModel] | None:
    """Return the model of a table, an optional table or an array of tables, or None for other types."""
    for nested_type in _iterate_types(annotation):
        if isinstance(nested_type, type) and issubclass(nested_type, BaseModel):
            return nested_type
    return None


class ConfigFile:
    """Keys and choices are case-insensitive. `ACTIVESEARCH_SECTION__KEY` overrides a key."""

    def __init__(self, path: Path, environment: Mapping[str, str]) -> None:
        self.path = path
        self._root_model: type[BaseModel] = BaseModel
        self._root_table = self._parse_file()
        self._overrides = {
            tuple(name[len(ENVIRONMENT_PREFIX) :].lower().split("__")): Override(name, text)
            for name, text in sorted(environment.items())
            if name.upper().startswith(ENVIRONMENT_PREFIX)
        }

    def get_raw_value(self, section: str, key: str) -> Any:
        """Return an unvalidated value, or None. It is for keys that select the model of their section."""
        if override := self._overrides.get((section, key)):
            return override.text
        table = self._normalize_keys(self._root_table, ()).get(section)
        return self._normalize_keys(table, (section,)).get(key) if isinstance(table, dict) else None

    def validate[M: BaseModel](self, model: type[M], **defaults: Any) -> M:
        """Return the file as an instance of `model`. `defaults` supply missing top-level keys."""
        self._root_model = model
        self._check_variable_names()
        table = defaults | self._normalize_table(self._root_table, model, ())
        try:
            return model.model_validate(table, context={"config_directory": self.path.absolute().parent})
        except ValidationError as error:
            details = error.errors()[0]
            raise self.build_error(details["loc"], _describe_validation_error(details)) from None

    def build_error(self, key_path: KeyPath, problem: str) -> InputError:
        """Return an error that names the file, the key, and the environment variable if one set the key."""
        key_name = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in key_path)[1:]
        for override_path, override in self._overrides.items():
            if key_path[: len(override_path)] == override_path:
                key_name += f" (from {override.variable})"
        message = f"{self.path}: {key_name}: {problem}" if key_name else f"{self.path}: {problem}"
        return InputError(" ".join(message.splitlines()))

    def _parse_file(self) -> dict[str, Any]:
        try:
            with self.path.open(encoding="utf-8-sig") as file:
                text = file.read(MAX_FILE_CHARACTERS + 1)
            if len(text) > MAX_FILE_CHARACTERS:
                raise InputError(
                    f"{self.path}: over {MAX_FILE_CHARACTERS:,} characters, so not a config file"
                )
            return _parse_toml(text)
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}; `activesearch init` writes a config") from None
        except UnicodeDecodeError:
            raise InputError(f"{self.path}: not UTF-8 text; save it with the encoding UTF-8") from None
        except tomllib.TOMLDecodeError as error:
            raise InputError(
                f"{self.path}: not valid TOML: {error}; write each key once, as key = value, with true and "
                "false in lower case and text in straight quotes ('single' ones if it has a backslash)"
            ) from None
        except ValueError as error:
            raise InputError(f"{self.path}: {error}") from None

    def _check_variable_names(self) -> None:
        """Reject a misspelt override. Only log other unknown variables, which other programs may use."""
        valid_names = list(self._root_model.model_fields)
        for section, field in self._root_model.model_fields.items():
            if model := find_model(field.annotation):
                valid_names += [f"{section}__{name}" for name in model.model_fields]
        for (name, *subkeys), override in self._overrides.items():
            if subkeys or name in valid_names or name in _COMMAND_VARIABLES:
                continue
            if matches := difflib.get_close_matches(name, valid_names, n=1, cutoff=_MIN_TYPO_SIMILARITY):
                suggestion = f"{ENVIRONMENT_PREFIX}{matches[0].upper()}"
                raise InputError(f"{override.variable}: unknown variable; did you mean {suggestion}?")
            log.warning(
                "%s is ignored: an override has the form %sSECTION__KEY",
                override.variable,
                ENVIRONMENT_PREFIX,
            )

    def _normalize_keys(self, table: dict[str, Any], table_path: KeyPath) -> dict[str, Any]:
        """Return a copy of `table` with normalized keys. Keys that then collide are an error."""
        normalized_table: dict[str, Any] = {}
        for raw_key, value in table.items():
            key = _normalize_name(raw_key)
            if key in normalized_table:
                raise self.build_error((*table_path, key), "is given twice, in two spellings; keep one")
            normalized_table[key] = value
        return normalized_table

    def _normalize_table(
        self, table: dict[str, Any], model: type[BaseModel], table_path: KeyPath
    ) -> dict[str, Any]:
        """Return `table` with its overrides applied and its keys and values normalized, recursively."""
        fields = model.model_fields
        table = self._normalize_keys(table, table_path)
        self._apply_overrides(table, model, table_path)
        for key in table:
            if key not in fields:
                raise self.build_error((*table_path, key), f"unknown key; {self._suggest_fix(key, model)}")
        return {
            key: self._normalize_value(value, fields[key].annotation, (*table_path, key))
            for key, value in table.items()
        }

    def _apply_overrides(self, table: dict[str, Any], model: type[BaseModel], table_path: KeyPath) -> None:
        """Set the overridden keys of `table`, and create the subtables that deeper overrides refer to."""
        depth, fields = len(table_path), model.model_fields
        for override_path, override in self._overrides.items():
            if override_path[:depth] != table_path or len(override_path) <= depth:
                continue
            key = override_path[depth]
            if len(override_path) == depth + 1:
                if table_path or key in fields:  # `_check_variable_names` handles unknown top-level names.
                    table[key] = override
            elif key not in fields:
                raise self.build_error(override_path, f"unknown section; {self._suggest_fix(key, model)}")
            elif find_model(fields[key].annotation) is None:
                raise self.build_error(override_path, f"set all of {key} at once, as a TOML value")
            else:
                table.setdefault(key, {})

    def _normalize_value(self, value: Any, annotation: Any, key_path: KeyPath) -> Any:
        field_types = list(_iterate_types(annotation))
        model = find_model(annotation)
        if isinstance(value, Override):
            container_types = (list, tuple, dict, set)
            is_container = any(get_origin(field_type) in container_types for field_type in field_types)
            value = self._parse_override(value.text, key_path) if model or is_container else value.text
        if isinstance(value, list):
            return [
                self._normalize_value(item, annotation, (*key_path, index))
                for index, item in enumerate(value)
            ]
        if isinstance(value, dict):
            return self._normalize_table(value, model, key_path) if model else value
        if isinstance(value, str):
            return self._normalize_string(value, field_types, key_path)
        # TOML parses 1_000, +7 and 1.10 as numbers, from which the original text cannot be recovered.
        if SecretStr in field_types:
            raise self.build_error(key_path, "should be text; put it in quotes")
        if isinstance(value, bool) and bool not in field_types:
            raise self.build_error(key_path, "cannot be true or false; see the config reference for its type")
        return value

    def _parse_override(self, text: str, key_path: KeyPath) -> Any:
        """Parse `text` if it starts like a TOML array or inline table. Otherwise return it unchanged."""
        if not text.lstrip().startswith(("[", "{")):
            return text
        try:
            return _parse_toml(f"value = {text}")["value"]
        except ValueError:
            raise self.build_error(key_path, 'not a TOML value; write it like ["one", "two"]') from None

    def _normalize_string(self, text: str, field_types: list[Any], key_path: KeyPath) -> Any:
        """Return the canonical spelling if `text` matches one of the field's choices, or else `text`."""
        if "\0" in text:
            raise self.build_error(key_path, "has a NUL character; remove it")
        if Path in field_types and not text.strip():
            raise self.build_error(key_path, "is empty; give a path, or remove the key")
        if zoneinfo.ZoneInfo in field_types:
            choices = sorted(zoneinfo.available_timezones())
        else:
            literal_types = [field_type for field_type in field_types if get_origin(field_type) is Literal]
            choices = [choice for literal_type in literal_types for choice in get_args(literal_type)]
        normalized_text = _normalize_name(text)
        return next((choice for choice in choices if _normalize_name(str(choice)) == normalized_text), text)

    def _suggest_fix(self, unknown_key: str, model: type[BaseModel]) -> str:
        """Return advice for `unknown_key`, which is not a field of `model`."""
        top_level_fields = self._root_model.model_fields
        section_models = {name: find_model(field.annotation) for name, field in top_level_fields.items()}
        sections_with_key = [
            f"[{name}]"
            for name, section_model in section_models.items()
            if section_model and unknown_key in section_model.model_fields
        ]
        if sections_with_key:
            return f"move it under {' or '.join(sections_with_key)}"
        if unknown_key in top_level_fields and not section_models[unknown_key]:
            return "move it above the first section"
        valid_keys = list(model.model_fields)
        if matches := difflib.get_close_matches(unknown_key, valid_keys, n=1):
            return f"did you mean {matches[0]}?"
        return f"remove it, or use one of: {', '.join(valid_keys)}"


def _describe_validation_error(details: ErrorDetails) -> str:
    """Describe a pydantic error in TOML terms. The result never quotes the value, which may be a secret."""
    match details["type"]:
        case "missing":
            return "is missing; add it"
        case "list_type" | "tuple_type" if isinstance(details["input"], dict):
            return "is a list of sections; head each one with its name in [[double brackets]]"
        case "list_type" | "tuple_type":
            return "should be a list; put it in [square brackets]"
        case "model_type":
            return "should be a section, with its name in [square brackets] on a line of its own"
    message = details["msg"].removeprefix("Value error, ").replace("Input should", "should")
    return message[0].lower() + message[1:]


def _iterate_types(annotation: Any) -> Iterator[Any]:
    """Yield `annotation` and every type nested in it, outermost first."""
    if get_origin(annotation) is Annotated:
        yield from _iterate_types(get_args(annotation)[0])
        return
    yield annotation
    if get_origin(annotation) is not Literal:
        for argument in get_args(annotation):
            yield from _iterate_types(argument)


def _normalize_name(name: str) -> str:
    return name.casefold().replace("-", "_")


def _parse_toml(text: str) -> dict[str, Any]:
    """Like `tomllib.loads`, but raises only `ValueError`, and limits nesting to `MAX_NESTING_DEPTH`."""
    depth_error = ValueError(f"lists and tables are nested more than {MAX_NESTING_DEPTH} levels deep")
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise depth_error from None
    except tomllib.TOMLDecodeError:
        raise
    except ValueError:
        raise ValueError("a number has too many digits") from None
    values_at_depth: list[Any] = [table]
    for _ in range(MAX_NESTING_DEPTH):
        containers = [
            value.values() if isinstance(value, dict) else value
            for value in values_at_depth
            if isinstance(value, dict | list)
        ]
        values_at_depth = [value for container in containers for value in container]
    if values_at_depth:
        raise depth_error
    return table
