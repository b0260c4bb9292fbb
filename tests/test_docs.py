import ast
import re
from pathlib import Path

import nbformat
import pytest
from helpers import REPOSITORY, assert_same_runs, run

import gemtheory as gt

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?<!<!-- not run -->\n)```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_examples_run(page, capsys):
    names = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(block, names)
    assert names["logits"].grad.any() if page.name == "loss.md" else "diverged" in capsys.readouterr().out


def test_the_methods_file_has_an_arm_of_each_kind():
    page = REPOSITORY / "docs" / "methods.md"
    (sam,) = (block for block in blocks(page, "python") if block.startswith("def sam"))
    Path("my_methods.py").write_text(
        "import torch\nimport torch.nn.functional as F\n" + sam.partition("def averaged")[0]
    )
    Path("methods.toml").write_text(blocks(page, "toml")[0])
    runs = run(gt.read_study("methods.toml", {"draws": 1, "recipe.epochs": 2}))
    assert len(set(runs.test_loss)) == len(runs.objectives) == 6


def test_the_file_and_the_python_are_the_same_study():
    page, names = REPOSITORY / "docs" / "studies.md", {}
    Path("example.toml").write_text(blocks(page, "toml")[0])
    exec(blocks(page, "python")[0], names)
    assert_same_runs(run(gt.read_study("example.toml")), names["runs"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("path", sorted((REPOSITORY / "notebooks").glob("*.ipynb")), ids=lambda path: path.name)
def test_notebooks_run(path):
    """In this process, which saves starting a kernel for each. test_processes.py runs one in a real kernel."""
    names, shown = {"__name__": "__main__"}, []
    for cell in nbformat.read(path, 4).cells:
        if cell.cell_type == "code":
            *statements, last = map(ast.unparse, ast.parse(cell.source).body)
            exec("\n".join(statements), names)
            is_shown = isinstance(ast.parse(last).body[0], ast.Expr)
            shown.append((eval if is_shown else exec)(last, names))
    assert any("<table" in result._repr_html_() for result in shown if hasattr(result, "_repr_html_"))
