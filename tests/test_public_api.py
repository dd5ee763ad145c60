"""The names in `public_names.toml` are documented, so users depend on them. Add to them; never rename one."""

import inspect
import pkgutil
import re
import tomllib
import typing
from importlib import import_module
from pathlib import Path

import pytest
import typer
from pydantic import BaseModel

from activesearch import plugins
from activesearch.cli import build_app
from activesearch.service.reference import render_reference
from activesearch_sim.difficulty import assess
from tests.common import ROOT

PUBLIC_NAMES = tomllib.loads(Path(__file__).with_name("public_names.toml").read_text("utf-8"))


def parametrize_table(table_name):
    """Run a test for each key of a table in `PUBLIC_NAMES`, with its list as `expected`."""
    table = PUBLIC_NAMES[table_name]
    return pytest.mark.parametrize(("name", "expected"), table.items(), ids=list(table))


def list_parameters(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def list_fields(annotation):
    """Return the dotted names of the fields of a type, including those of nested and element types."""
    if not (isinstance(annotation, type) and annotation.__module__.startswith("activesearch")):
        return [name for argument in typing.get_args(annotation) for name in list_fields(argument)]
    if issubclass(annotation, BaseModel):
        field_types = {name: field.annotation for name, field in annotation.model_fields.items()}
    else:
        field_types = typing.get_type_hints(annotation)
    nested = [f"{name}.{child}" for name, type_ in field_types.items() for child in list_fields(type_)]
    return [*field_types, *nested]


def list_flags(command, command_line):
    """Return the flags of `command` and of each of its subcommands, by command line."""
    options = [option for parameter in command.params for option in parameter.opts + parameter.secondary_opts]
    flags = {command_line: [option for option in options if option.startswith("-")]}
    for name, subcommand in getattr(command, "commands", {}).items():
        flags |= list_flags(subcommand, f"{command_line} {name}")
    return flags


def parse_config_keys(reference):
    """Return the keys of each section of the config reference, by its title."""
    sections = re.split(r"(?m)^## (.*)\n", reference)[1:]
    return {
        title.replace("`", "").replace('"', ""): re.findall(r"(?m)^\| `(\w+)`", body)
        for title, body in zip(sections[::2], sections[1::2], strict=True)
    }


@parametrize_table("parameters")
def test_parameters_keep_names_and_order(name, expected):
    assert list_parameters(pkgutil.resolve_name(name))[: len(expected)] == expected


@parametrize_table("attributes")
def test_attributes_exist(name, expected):
    assert set(expected) <= set(dir(pkgutil.resolve_name(name)))


@parametrize_table("fields")
def test_fields_of_types_and_results_exist(name, expected):
    member = pkgutil.resolve_name(name)
    annotation = member if isinstance(member, type) else typing.get_type_hints(member)["return"]
    assert set(expected) <= set(list_fields(annotation))


@parametrize_table("entry_points")
def test_entry_points_load(name, expected):
    assert all(plugins.load(name, plugin_name) for plugin_name in expected)


@parametrize_table("recognizer_options")
def test_recognizer_options_exist(name, expected):
    assert set(expected) <= set(list_parameters(plugins.load("recognizers", name)))


@parametrize_table("flags")
def test_commands_and_flags_exist(name, expected):
    program = name.split()[0]
    package = {"activesearch": "activesearch.cli.commands", "activesearch-sim": "activesearch_sim.commands"}
    app = build_app(import_module(package[program]), "")
    assert set(expected) <= set(list_flags(typer.main.get_command(app), program)[name])


@parametrize_table("config_keys")
def test_config_keys_exist(name, expected):
    assert set(expected) <= set(parse_config_keys(render_reference())[name])


@parametrize_table("paths")
def test_paths_exist(name, expected):
    assert [path for path in expected if not (ROOT / name / path).exists()] == []


@parametrize_table("environment_variables")
def test_environment_variables_appear_in_source(name, expected):
    source = "\n".join(path.read_text("utf-8") for path in (ROOT / name).rglob("*.py"))
    assert set(expected) <= set(re.findall(r'"(ACTIVESEARCH_\w+)"', source))


def test_assessment_has_share_property():
    [assessment_type] = typing.get_args(typing.get_type_hints(assess)["return"])
    assert isinstance(assessment_type.share, property)
