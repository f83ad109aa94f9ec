"""The notebooks in vignettes/ run cleanly, and are committed ready to read."""

import importlib
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

VIGNETTES = Path(__file__).parents[1] / "vignettes"
NOTEBOOKS = sorted(VIGNETTES.glob("*.ipynb"))


@pytest.fixture(params=NOTEBOOKS, ids=lambda path: path.stem)
def notebook(request):
    return nbformat.read(request.param, as_version=4)


@pytest.fixture
def execute(tmp_path, monkeypatch):
    # On a slow machine, progress bars and matplotlib's first font scan would write to stderr.
    monkeypatch.setenv("TQDM_DISABLE", "1")
    importlib.import_module("matplotlib.font_manager")
    resources = {"metadata": {"path": tmp_path}}
    return lambda notebook: NotebookClient(notebook, resources=resources, timeout=300).execute()


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def complaints(notebook):
    """Every error, and everything written to stderr, where warnings go."""
    return [
        output
        for cell in code_cells(notebook)
        for output in cell.outputs
        if output.output_type == "error" or output.get("name") == "stderr"
    ]


def test_a_notebook_runs_without_errors_or_warnings(notebook, execute):
    assert complaints(execute(notebook)) == []


def test_a_warning_in_a_cell_counts_as_a_complaint(execute):
    cell = nbformat.v4.new_code_cell("import warnings; warnings.warn('look out')")
    [complaint] = complaints(execute(nbformat.v4.new_notebook(cells=[cell])))
    assert "look out" in complaint.text


def test_a_notebook_is_committed_with_the_outputs_of_one_clean_run(notebook):
    cells = code_cells(notebook)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert all(cell.outputs for cell in cells)
    assert complaints(notebook) == []


def test_a_notebook_is_committed_without_timings(notebook):
    assert not any("execution" in cell.metadata for cell in notebook.cells)


def test_the_index_links_to_every_notebook():
    index = (VIGNETTES / "README.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"\(([\w-]+\.ipynb)\)", index)) == [path.name for path in NOTEBOOKS]
