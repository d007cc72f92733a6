"""A job cannot tell that it is recorded, and a process that is no job hears nothing."""

import subprocess
import sys

import pytest

from tests import jobs

pytestmark = [pytest.mark.live, pytest.mark.long]


def seen(work, value, stack):
    job = jobs.run(work, "onlooker.py", [*jobs.torchrun(1), "train.py"], {"ZEROWATCH": value}, stack)
    assert job.process.returncode == 0, job.console[-4000:]
    assert "zerowatch" not in job.console.replace("zerowatch-stacks", "")
    return [line for line in job.console.splitlines() if line.startswith("SAW ")]


@pytest.mark.parametrize(
    ("value", "stack"),
    [
        ("1", "current"),
        *(pytest.param(*pair, marks=pytest.mark.slow) for pair in [("deep", "current"), ("1", "2025-11")]),
    ],
)
def test_signatures_warnings_fingerprints_tracebacks_and_compiled_graphs_are_the_same(value, stack, tmp_path):
    bare = seen(tmp_path, None, stack)
    assert {line.split()[1] for line in bare} >= {"signature", "exit", "fingerprint", "graph", "traceback"}
    assert seen(tmp_path, value, stack) == bare
    assert jobs.explain(tmp_path / "zerowatch-runs")["notes"] == []


def test_a_test_session_that_imports_torch_gets_no_verdict(tmp_path):
    (tmp_path / "test_own.py").write_text("import torch\n\ndef test_it():\n    assert torch.ones(2) @ torch.ones(3)\n")
    job = jobs.run(tmp_path, None, ["python", "-m", "pytest", "-p", "no:cacheprovider", "test_own.py"])
    assert (job.process.returncode, "1 failed" in job.console, "zerowatch:" in job.console) == (1, True, False)


@pytest.mark.parametrize("code", [0, 3])
def test_with_no_launcher_only_a_failing_exit_is_explained(code, tmp_path):
    script = "import sys, traceback, zerowatch\nzerowatch.install()\ntry: {}[1]\nexcept: traceback.print_exc()\n"
    (tmp_path / "job.py").write_text(f"{script}sys.exit({code})")
    done = subprocess.run([sys.executable, "job.py"], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "zerowatch: error: the job raised KeyError" in done.stderr) == (code, bool(code))


CAUGHT = """\
import sys, traceback
from toy import TinyLM, batch, make_engine, setup, train
setup()
engine = make_engine(TinyLM())
train(engine, 1)
try:
    engine.module.embed.forward(batch(0))
except RuntimeError:
    traceback.print_exc()
    {ending}
"""


@pytest.mark.parametrize(
    ("ending", "code", "causes"), [("sys.exit(3)", 3, ["weight-used-ungathered"]), ("train(engine, 1)", 0, [])]
)
def test_an_exception_that_is_printed_counts_only_if_the_job_then_exits(ending, code, causes, warm, tmp_path):
    """Hydra ends a job like that."""
    script = tmp_path / "train.py"
    script.write_text(
        f"import sys, zerowatch; zerowatch.install(); sys.path.append({str(jobs.TESTS / 'scenarios')!r})\n"
        + CAUGHT.format(ending=ending)
    )
    warm.start(script, tmp_path, [], jobs.rank_envs(1))
    assert warm.wait() == [code]
    assert [finding["cause"] for finding in jobs.explain(tmp_path / "zerowatch-runs")["findings"]] == causes
