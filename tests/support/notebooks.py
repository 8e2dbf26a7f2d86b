"""Running cells in a real Jupyter kernel."""

from pathlib import Path

import nbclient
import nbformat


def run_cells(sources, monkeypatch):
    """Returns each cell's outputs. The kernel starts in the current folder."""
    for name in ("JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR", "HF_DATASETS_CACHE"):
        monkeypatch.setenv(name, str(Path(".jupyter").absolute()))
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    nbclient.NotebookClient(notebook, timeout=300).execute()
    return [cell.outputs for cell in notebook.cells]
