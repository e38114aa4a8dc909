"""pyproject.toml declares exactly the libraries that the source imports."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]


def normalize_name(requirement):
    return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-").removesuffix("-cpu")


def find_imported_modules():
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.split(".")[0]


def test_declared_dependencies_match_imports():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [group for name, group in project["optional-dependencies"].items() if name != "dev"]
    declared = {normalize_name(r) for group in (project["dependencies"], *extras) for r in group}
    distributions = packages_distributions()
    modules = set(find_imported_modules()) - sys.stdlib_module_names - {"mitoshot"}
    imported = {normalize_name(distributions[module][0]) for module in modules}
    # qtpy imports the Qt binding.
    assert declared == imported | {"pyside6-essentials"}
