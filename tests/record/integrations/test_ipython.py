"""A job in a real Jupyter kernel."""

import os
import time

import nbclient
import nbformat
import pytest

from tests import jobs

CELLS = (
    "import sys; sys.path.append({scenarios!r})\n"
    "import zerowatch; zerowatch.install()\n"
    "from toy import TinyLM, batch, make_engine, setup, train\n"
    "setup(); engine = make_engine(TinyLM()); train(engine, 2)",
    "engine.module.embed.forward(batch(0))",
    "a_typo",
)


@pytest.mark.live
@pytest.mark.long
def test_a_crash_is_explained_in_its_cell_and_an_idle_kernel_is_no_stall(tmp_path):
    cells = [nbformat.v4.new_code_cell(cell.format(scenarios=str(jobs.TESTS / "scenarios"))) for cell in CELLS]
    client = nbclient.NotebookClient(nbformat.v4.new_notebook(cells=cells), allow_errors=True, timeout=120)
    variables = {**os.environ, **jobs.JOB_ENV, **jobs.rank_envs(1)[0], "ZEROWATCH_STALL": 2}
    variables["PATH"] = f"{jobs.stack('current')}{os.pathsep}{os.environ['PATH']}"
    with client.setup_kernel(cwd=tmp_path, env={name: str(value) for name, value in variables.items()}):
        client.execute_cell(cells[0], 0)
        time.sleep(4)
        idle = jobs.explain(tmp_path / "zerowatch-runs")
        client.execute_cell(cells[1], 1)
        client.execute_cell(cells[2], 2)
        crashed = jobs.explain(tmp_path / "zerowatch-runs")
    said = ["".join(output.get("text", "") for output in cell.outputs) for cell in client.nb.cells]
    assert (idle["outcome"], idle["findings"]) == ("running", [])
    assert "zerowatch: error[weight-used-ungathered]" in said[1]
    assert "zerowatch" not in said[2]
    assert [finding["cause"] for finding in crashed["findings"]] == ["weight-used-ungathered"]
