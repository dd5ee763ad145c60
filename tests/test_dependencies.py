"""The packages that pyproject.toml declares are those that the source imports."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.common import ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PROJECT = PYPROJECT["project"]
PACKAGES = [ROOT / path for path in PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]]
EXPORT_FILES = [
    ROOT / "activesearch/models/export.py",
    *(ROOT / "simulator/activesearch_sim/fit/network").glob("*.py"),
]
"""These run in the environment of the `export` extra."""


def parse_names(requirements):
    return {canonicalize_name(Requirement(requirement).name) for requirement in requirements}


def find_imported_distributions(files):
    """A module that is not installed is taken to have the name of its distribution."""
    modules = set()
    for file in files:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    modules -= sys.stdlib_module_names | {package.name for package in PACKAGES}
    distributions = packages_distributions()
    return {canonicalize_name(name) for module in modules for name in distributions.get(module, [module])}


def test_declared_dependencies_equal_imported_packages():
    files = [file for package in PACKAGES for file in package.rglob("*.py") if file not in EXPORT_FILES]
    declared = parse_names(PROJECT["dependencies"] + PROJECT["optional-dependencies"]["openvino"])
    assert find_imported_distributions(files) == declared


def test_export_extra_declares_every_import_of_export_files():
    """The extra is installed by itself, in an environment without activesearch."""
    declared = parse_names(PROJECT["optional-dependencies"]["export"])
    assert find_imported_distributions(EXPORT_FILES) <= declared
