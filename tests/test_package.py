"""The installed package: its public names, their types and docstrings, and the wheel."""

import inspect
import os
import pickle
import shutil
import subprocess
import sys
import typing
import zipfile
from importlib import import_module
from pathlib import Path

import pytest

import rag_tools
from rag_tools import errors

ROOT = Path(__file__).parent.parent
FRAMEWORK_BY_EXTRA = {
    "langchain": "langchain_core",
    "llamaindex": "llama_index",
    "mcp": "mcp",
    "pipecat": "pipecat",
}
PACKAGE_NAMES = ["rag_tools", *(f"rag_tools_{extra}" for extra in FRAMEWORK_BY_EXTRA)]


def run_python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)


def is_ours(value):
    return getattr(value, "__module__", "").startswith("rag_tools")


def iterate_public_callables(package):
    """Yield each exported function and class, and the public methods and constructors that we define on the classes."""
    for name in package.__all__:
        value = getattr(package, name)
        if not (is_ours(value) and (inspect.isfunction(value) or inspect.isclass(value))):
            continue
        yield name, value
        for member_name, member in inspect.getmembers_static(value) if inspect.isclass(value) else ():
            function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
            is_public = member_name == "__init__" or not member_name.startswith("_")
            if is_public and inspect.isfunction(function) and is_ours(function):
                yield f"{name}.{member_name}", function


def iterate_classes(annotation):
    origin = typing.get_origin(annotation) or annotation
    if inspect.isclass(origin):
        yield origin
    for argument in annotation if isinstance(annotation, list) else typing.get_args(annotation):
        yield from iterate_classes(argument)


def test_every_error_class_is_public_and_derives_from_the_root():
    error_classes = [value for value in vars(errors).values() if inspect.isclass(value) and is_ours(value)]
    assert len(error_classes) > 1
    assert all(issubclass(getattr(rag_tools, error.__name__), rag_tools.RagToolsError) for error in error_classes)


@pytest.mark.parametrize(
    "error",
    [
        errors.ModelError("Rejected.", status_code=429),
        errors.ReadError("Encrypted.", path=Path("a.pdf")),
        errors.MissingExtraError("mcp"),
    ],
)
def test_error_fields_survive_pickling(error):
    restored = pickle.loads(pickle.dumps(error))
    assert (str(restored), vars(restored)) == (str(error), vars(error))


@pytest.mark.parametrize("package_name", PACKAGE_NAMES)
def test_public_signatures_resolve_and_use_exported_types(package_name):
    package = import_module(package_name)
    exported = [getattr(module, name) for module in (rag_tools, package) for name in module.__all__]
    missing_exports = {
        f"{name}: {annotated_class.__name__}"
        for name, value in iterate_public_callables(package)
        if inspect.isfunction(value)
        for annotation in typing.get_type_hints(value).values()
        for annotated_class in iterate_classes(annotation)
        if is_ours(annotated_class) and not any(annotated_class is item for item in exported)
    }
    assert missing_exports == set()


@pytest.mark.parametrize("package_name", PACKAGE_NAMES)
def test_public_names_have_docstrings(package_name):
    callables = dict(iterate_public_callables(import_module(package_name)))
    assert callables
    assert [name for name, value in callables.items() if not inspect.getdoc(value)] == []


@pytest.mark.parametrize(
    ("names", "lazy_modules"),
    [("tool", {"numpy", "jsonschema_rs"}), ("*", {"chromadb", "onnxruntime", "openai", "tiktoken", "langchain_core"})],
)
def test_heavy_libraries_are_imported_on_first_use(names, lazy_modules):
    code = f"from rag_tools import {names}; import sys; print(*sys.modules)"
    imported_modules = set(run_python(code, check=True).stdout.split())
    assert "pydantic" in imported_modules
    assert imported_modules & lazy_modules == set()


@pytest.mark.parametrize(("extra", "framework"), FRAMEWORK_BY_EXTRA.items())
def test_integration_without_its_framework_names_the_extra(extra, framework):
    process = run_python(f"import sys; sys.modules[{framework!r}] = None; import rag_tools_{extra}")
    assert f"rag-tools[{extra}]" in process.stderr


def test_wheel_has_every_package_and_runs_the_demo_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    site_directory = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob(f"rag_tools-{rag_tools.__version__}-*.whl"))) as wheel:
        wheel.extractall(site_directory)
    assert {path.parent.name for path in site_directory.glob("*/py.typed")} == set(PACKAGE_NAMES)

    for directory in ("data", "examples"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    code = "import runpy, rag_tools; print(rag_tools.__file__); runpy.run_path('examples/demo.py', run_name='__main__')"
    output = run_python(code, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site_directory)}, check=True).stdout
    assert str(site_directory) in output
    assert "[1] e-bike-manual.pdf" in output
