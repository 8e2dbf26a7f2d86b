"""Running cells in a real Jupyter kernel."""

from pathlib import Path

import nbclient
import nbformat


def run_cells(sources, monkeypatch):
    """Returns what each cell showed, as text. The kernel starts in the current folder."""
    for name in ("JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR", "HF_DATASETS_CACHE"):
        monkeypatch.setenv(name, str(Path(".jupyter").absolute()))
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    nbclient.NotebookClient(notebook, timeout=300).execute()
    return ["\n".join(map(_text, cell.outputs)) for cell in notebook.cells]


def _text(output):
    return output.text if output.output_type == "stream" else output.data["text/plain"]
