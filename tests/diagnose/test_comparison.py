"""Two real runs in one folder: a sound one, and then one with another learning rate that dies."""

import shutil

import pytest

import zerowatch
from tests import jobs
from tests.expectations import stored
from zerowatch._cli import main

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def runs(saved, warm, tmp_path_factory):
    work = tmp_path_factory.mktemp("again")
    shutil.copytree(saved / "zerowatch-runs", work / "zerowatch-runs")
    warm.start(jobs.TESTS / "scenarios/saves_checkpoints.py", work, ["--lr=0.1", "--dies"], jobs.rank_envs())
    assert warm.wait() == [1, 1]
    return work / "zerowatch-runs"


def test_the_list(runs, capsys):
    assert main(["runs", str(runs)]) == 0
    _, first, second = map(str.split, capsys.readouterr().out.splitlines())
    assert (first[0], first[-1], second[0], second[-2:]) == ("1", "completed", "2", ["crashed", "error"])


def test_a_failure_says_what_has_changed(runs):
    said = " ".join((runs.parent / "console.log").read_text().split())
    for text in (" ".join(jobs.explain(runs)["notes"]), said):
        assert "got further, to step 6. Changed since: learning_rate 0.001 -> 0.1 " in text
    assert "got further" not in str(jobs.explain(runs, "--run", 1))


def test_the_comparison(runs, capsys):
    assert main(["compare", str(runs)]) == 1
    said = capsys.readouterr().out
    assert (
        "trainer  learning_rate 0.001 -> 0.1" in said
        and "the learning rates first differ at step 0 (logged as step 1): 0.001, then 0.1" in said
    )
    table = zerowatch.load(runs).compare(zerowatch.load(runs, run=1))
    steps = table[table["section"] == "curves"].set_index("setting")["step"]
    assert (steps["learning_rate"], steps["loss"], "batch_hash" in steps) == (0, 1, False)


def test_a_run_agrees_with_itself(runs, capsys):
    assert main(["compare", str(runs), "--run", "1", "--other-run", "1"]) == 0
    assert "the curves agree in the 6 steps" in capsys.readouterr().out
    assert main(["compare", str(runs), "--run", "1"]) == 2


def test_runs_on_other_stacks_and_without_curves(capsys):
    assert main(["compare", str(stored("nan_stays_in_weights")), str(stored("releases/8c2509b"))]) == 1
    assert "no recorded step in common" in capsys.readouterr().out
    assert main(["compare", str(stored("nan_stays_in_weights")), str(stored("nan_on_one_rank"))]) == 1
    assert "deepspeed 0.20.3 -> 0.18.2" in capsys.readouterr().out


def test_the_configuration(runs):
    config = zerowatch.load(runs).config
    assert (config["job"]["ranks"], config["model"]["class"]) == (2, "Qwen2ForCausalLM")
    assert (config["trainer"]["lr_scheduler_type"], config["deepspeed"]["zero_optimization"]["stage"]) == ("linear", 3)
    assert "output_dir" not in config["trainer"]
