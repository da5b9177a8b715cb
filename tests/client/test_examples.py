"""The examples of a user's own problem run as they are."""

import re
import subprocess
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from tests.client.test_own_service import shielded

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_regression_notebook_learns(tmp_path, dead_url, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(EXAMPLES / "regression.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(shielded(dead_url)))
    check = "assert study.progress.by_status.keys() <= {'succeeded', 'diverged'}"
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [each for each in outputs if each.output_type == "stream"] == []
    assert "HeavyBall" in "".join(each.data.get("text/html", "") for each in outputs)
    assert float(outputs[-1].data["text/plain"]) < 0.3  # the targets' variance is 1.4


def test_fine_tuning_learns_faster_with_a_fast_head(tmp_path, dead_url):
    script = tmp_path / "fine_tuning.py"
    script.write_text(shielded(dead_url) + (EXAMPLES / "fine_tuning.py").read_text())
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.search(r"^1\S* +fast head .*\n2\S* +one rate ", done.stdout, re.MULTILINE), (
        done.stdout
    )
    assert "Rates: [3e-05, 0.003]" in done.stdout
