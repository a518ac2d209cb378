"""The layering rules of docs/architecture.md."""

import ast
import graphlib
import re
import runpy
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE_DIRECTORY = ROOT / "src" / "vesseltrace"
# Each imports only those before it.
LAYERS = """errors settings utils sample image graph registration io networks tracing pipeline editing measurement
    metrics figures synthetic training project gui cli __main__ __init__""".split()  # noqa: SIM905
SQL_PATTERN = re.compile(r"\b(SELECT .+ FROM|(INSERT|REPLACE) INTO|DELETE FROM|UPDATE \S+ SET|PRAGMA)\b")


@cache
def read_modules():
    """Map each module's dotted name, without the package's, to its source."""
    paths = sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    return {
        ".".join(path.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts): path.read_text("utf-8") for path in paths
    }


@cache
def list_imports(module_name):
    """Return the internal modules and the external packages that a module imports, also inside functions."""
    internal_modules = set()
    external_packages = set()
    for node in ast.walk(ast.parse(read_modules()[module_name])):
        if isinstance(node, ast.Import):
            external_packages.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            external_packages.add(node.module.partition(".")[0])
        elif isinstance(node, ast.ImportFrom):
            parts = module_name.split(".")[: -node.level] + (node.module.split(".") if node.module else [])
            internal_modules.add(".".join(parts))
            internal_modules.update(".".join([*parts, alias.name]) for alias in node.names)
    return internal_modules & read_modules().keys(), external_packages


def get_layer_index(module_name):
    return LAYERS.index(module_name.partition(".")[0])


def test_modules_import_only_lower_layers():
    upward_imports = [
        (module_name, imported_name)
        for module_name in read_modules()
        for imported_name in list_imports(module_name)[0]
        if get_layer_index(imported_name) > get_layer_index(module_name)
    ]
    assert upward_imports == []


def test_imports_have_no_cycle():
    dependencies = {module_name: list_imports(module_name)[0] for module_name in read_modules()}
    assert len(list(graphlib.TopologicalSorter(dependencies).static_order())) == len(dependencies)


@pytest.mark.parametrize(
    ("packages", "allowed_prefix"),
    [({"napari", "qtpy", "magicgui", "superqt"}, "gui."), ({"sqlite3"}, "project.storage.")],
)
def test_restricted_packages_are_imported_only_by_their_owner(packages, allowed_prefix):
    importers = [module_name for module_name in read_modules() if list_imports(module_name)[1] & packages]
    assert importers
    assert [module_name for module_name in importers if not module_name.startswith(allowed_prefix)] == []


def test_session_imports_no_qt():
    assert not list_imports("gui.session")[1] & {"napari", "qtpy", "magicgui", "superqt"}


def test_sql_is_only_in_the_storage_package():
    sql_modules = [module_name for module_name, source in read_modules().items() if SQL_PATTERN.search(source)]
    assert sql_modules
    assert [module_name for module_name in sql_modules if not module_name.startswith("project.storage.")] == []


def test_api_reference_matches_the_docstrings():
    generator = runpy.run_path(str(ROOT / "docs" / "generate_api.py"))
    assert generator["API_PATH"].read_text("utf-8") == generator["render_api_reference"]()
