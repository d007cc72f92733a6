"""Runs the notebooks and stores their text and tables. Pictures are dropped: they are large, and GitHub draws none."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

from zerowatch._api.notebook import post_mortem

HERE = Path(__file__).parent
GENERAL, ITS_SAMPLE = HERE / "post-mortem.ipynb", "samples/hang.zip"


def execute(notebook, folder=HERE):
    NotebookClient(notebook, timeout=60, record_timing=False, resources={"metadata": {"path": folder}}).execute()
    return notebook


def is_picture(output):
    return any("plotly" in kind or "plotly" in str(value) for kind, value in output.get("data", {}).items())


def general():
    return nbformat.v4.to_notebook(post_mortem([ITS_SAMPLE]))


if __name__ == "__main__":
    for path in sorted({*HERE.glob("*.ipynb"), GENERAL}):
        notebook = execute(general() if path == GENERAL else nbformat.read(path, 4))
        notebook.metadata.language_info = {"name": "python"}
        for cell in notebook.cells:
            if cell.cell_type == "code":
                cell.outputs = [output for output in cell.outputs if not is_picture(output)]
        nbformat.write(notebook, path)
