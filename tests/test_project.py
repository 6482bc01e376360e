"""The manual's examples run, and imports run one way."""

import ast
import doctest
import inspect
import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from commands import succeed

import widemargin

ROOT = Path(__file__).resolve().parents[1]
PAGES = {
    page: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
LAYERS = [
    "runtime",
    "formulas",
    "rows",
    "gram",
    "solvers",
    "checks",
    "kernels",
    "estimators",
    "tuning",
    "datasets",
    "tables",
    "recipe",
    "storage",
    "plot",
    "cli",
]


@pytest.fixture
def scheduler_for_examples(page):
    """Where an example's `Client()` finds a cluster that listens on the loopback address alone."""
    if "import Client" not in PAGES[page]:
        yield
        return
    from clusters import running  # skips the test without Dask
    from dask import config

    with running(1) as local, config.set(scheduler_address=local.scheduler_address):
        yield


def _run_commands(block):
    """All but those that install, start a server, or run the tests and benchmarks."""
    for line in block.splitlines():
        match shlex.split(line, comments=True):
            case ["widemargin", *arguments]:
                succeed(arguments)
            case ["python", "-c", code]:
                exec(code, {})
            case words:
                assert words[0] in ("pip", "dask") or words[2].startswith("benchmarks"), line


@pytest.mark.usefixtures("scheduler_for_examples")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```" in PAGES[page]], ids=lambda page: page.name
)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, lacks_onnx = {}, False
    for language, block in re.findall(r"```(\w*)\n(.*?)```", PAGES[page], re.DOTALL):
        if language == "sh":
            _run_commands(block)
        elif "onnx" in block and not (find_spec("onnx") and find_spec("onnxruntime")):
            lacks_onnx = True
        else:
            exec(block, names)
    plt.close("all")
    if lacks_onnx:
        pytest.skip("one example needs onnx and onnxruntime")


def test_docstring_examples():
    modules = {inspect.getmodule(getattr(widemargin, name)) for name in widemargin.__all__}
    results = [doctest.testmod(module) for module in modules]
    assert sum(result.attempted for result in results) > 10
    assert not any(result.failed for result in results)


def _imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_run_one_way_and_no_other_solver_is_used():
    package = Path(widemargin.__file__).parent
    for path in package.rglob("*.py"):
        layer = path.relative_to(package).parts[0].removesuffix(".py")
        if layer.startswith("__"):
            continue
        above = [f"widemargin.{name}" for name in LAYERS[LAYERS.index(layer) + 1 :]]
        for name in _imports(path):
            assert not name.startswith((*above, "sklearn.svm", "cvxopt")), f"{path}: {name}"


def _anchors(page):
    headings = re.findall(r"^#+ (.*)", PAGES[page], re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for name, anchor in re.findall(r"\]\(([\w./-]+\.\w+)(?:#([\w-]+))?\)", text):
            target = (page.parent / name).resolve()
            assert target.exists(), f"{page.name}: {name}"
            assert not anchor or anchor in _anchors(target), f"{page.name}: {name}#{anchor}"
    for path in ROOT.glob("src/**/*.py"):
        for name in re.findall(r"docs/\w+\.md", path.read_text("utf-8")):
            assert ROOT / name in PAGES, f"{path}: {name}"


def test_every_public_name_is_in_the_reference():
    listed = PAGES[ROOT / "docs/api.md"]
    assert [name for name in widemargin.__all__ if not re.search(rf"`{name}[`(]", listed)] == []
