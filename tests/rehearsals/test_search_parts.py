"""The parts of a search that need no rank."""

import json
import os
import random
import subprocess
import sys
import time

import pytest
import yaml

from tests import jobs
from tests.expectations import stored
from tests.rehearsals import releases
from tests.rehearsals.workspace import ACCELERATE, DEEPSPEED
from zerowatch._experiment import index
from zerowatch._experiment.candidates import THRESHOLD, Choices, can_cure
from zerowatch._experiment.edits import Editor
from zerowatch._experiment.running import Rehearsal
from zerowatch._experiment.trials import Odds
from zerowatch._format.rehearsal import Plan, Report
from zerowatch._known.advice import Change
from zerowatch._known.schedule import Schedule


def passes_needed(odds):
    return next((passes for passes in range(1, 300) if odds.is_enough(passes)), 300)  # a search's time is up by then


@pytest.mark.parametrize("chance", [0.2, 0.5])
def test_luck_is_seldom_taken_for_a_cure(chance):
    dice = random.Random(0)
    lucky = 0
    for _ in range(2000):
        odds = Odds(runs=1, failures=1)
        while odds.needs_more:
            odds.runs += 1
            odds.failures += dice.random() < chance
        lucky += all(dice.random() >= chance for _ in range(passes_needed(odds)))
    assert lucky / 2000 < 0.025
    assert passes_needed(Odds(runs=4, failures=4)) == 3


@pytest.mark.parametrize(
    "name",
    ["max_steps", "eval_strategy", "save_strategy", "seed", "max_length", "zero_optimization.stage", "deepspeed"],
)
def test_what_only_hides_a_fault_is_no_cure(name):
    assert not can_cure(Change("trainer", name, None))
    assert can_cure(Change("trainer", "packing", False))


def test_a_bucket_size_does_not_carry_over_from_a_miniature():
    whole, shrunk = (Choices(Rehearsal(None, reports, 0)) for reports in ([], [Report("model", "m")]))
    prefetch = "zero_optimization.stage3_prefetch_bucket_size"
    assert whole.carries_over(Change("deepspeed", prefetch, 50_000_000))
    assert not shrunk.carries_over(Change("deepspeed", prefetch, 50_000_000))
    assert shrunk.carries_over(Change("deepspeed", prefetch, 0))


def test_a_change_of_the_accumulation_keeps_the_rows():
    before = Schedule.of(375, 4, 1, 0).compressed()
    after = Schedule.of(375, 1, 1, 0).compressed()
    assert after.batches < before.batches == after.stretched(before.batches).batches == after.stretched(5).steps


def edit(change, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reports = [Report("choices", "trainer", {"owner": "SFTConfig", "line": f"{tmp_path}/train.py:7"})]
    reports.append(
        Report("choices", "deepspeed", {"is_as_written": True, "config": {"zero_optimization": {"stage": 3}}})
    )
    choices = Choices(Rehearsal(Plan(str(tmp_path), 0, 0, False, False, True, None), reports, 0))
    return Editor(command.split(), [word for word in command.split() if os.path.isfile(word)], choices).edit(change)


def patched(file, diff):
    subprocess.run(["patch", "--binary", file], input=diff.encode() + b"\n", check=True)
    return yaml.safe_load(file.read_text(encoding="utf-8-sig"))


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
@pytest.mark.parametrize(("name", "value"), [(THRESHOLD, 4096), ("bf16.enabled", False), ("gradient_clipping", 0.5)])
def test_a_diff_changes_that_setting_alone(name, value, encoding, newline, tmp_path, monkeypatch):
    settings = {"fp16": {"enabled": "auto"}} | DEEPSPEED
    (tmp_path / "ds.json").write_text(json.dumps(settings, indent=4), encoding, newline=newline)
    diff = edit(Change("deepspeed", name, value), "train.py --deepspeed ds.json", tmp_path, monkeypatch).diff
    section, _, key = name.rpartition(".")
    expected = settings | ({section: settings[section] | {key: value}} if section else {key: value})
    assert patched(tmp_path / "ds.json", diff) == expected


def test_accelerate_s_file_gets_its_own_keys_or_a_deepspeed_file(tmp_path, monkeypatch):
    file = tmp_path / "zero3.yaml"
    file.write_text(ACCELERATE.replace("zero3_init_flag: true", "offload_param_device: cpu"))
    command = "accelerate launch --config_file zero3.yaml train.py"
    change = Change("deepspeed", "zero_optimization.offload_param.device", "none")
    settings = patched(file, edit(change, command, tmp_path, monkeypatch).diff)["deepspeed_config"]
    assert settings == {"zero_stage": 3, "offload_param_device": "none", "zero3_save_16bit_model": True}
    new = patched(tmp_path / "new.json", edit(Change("deepspeed", THRESHOLD, 0), command, tmp_path, monkeypatch).diff)
    assert new == {
        "zero_optimization": {"stage": 3, "stage3_param_persistence_threshold": 0},
        "bf16": {"enabled": True},
    }


@pytest.mark.parametrize(
    ("command", "text"),
    [("train.py --packing true", "pass --packing False"), ("train.py", "give packing=False to SFTConfig (train.py:7)")],
)
def test_an_argument_is_changed_where_it_was_given(command, text, tmp_path, monkeypatch):
    assert edit(Change("trainer", "packing", False), command, tmp_path, monkeypatch).text == text


@pytest.fixture
def home(tmp_path, monkeypatch):
    releases.install(tmp_path, "meter", "1.0", releases.BAD)
    for name, value in releases.environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site-packages"), *sys.path])
    return tmp_path


def test_only_releases_that_fit_the_stack_are_fetched(home):
    releases.install(home, "dashboard", "1.0", "", requires=["meter<2"])
    releases.publish(home, "dial", "3.0", "")
    for version, requires in (("1.1", ["dial>=2"]), ("1.2", ["dashboard>=2"]), ("2.0", [])):
        releases.publish(home, "meter", version, releases.GOOD, requires)
    deadline = time.time() + 100
    assert list(map(str, index.releases("meter", deadline))) == ["1.1", "1.2"]
    assert [min(os.listdir(folder)) for folder in index.fetch("meter==1.1", deadline)] == ["meter", "dial"]
    with pytest.raises(index.Unavailable, match="needs dashboard>=2"):
        index.fetch("meter==1.2", deadline)
    assert not (home / "site-packages/dial").exists()


def test_without_an_index_it_says_so(home):
    with pytest.raises(index.Unavailable, match="no index"):
        index.releases("meter", time.time() + 100)


@pytest.mark.parametrize(
    ("name", "is_next"),
    [("unknown_error", True), ("trl_older_than_deepspeed", True), ("token_out_of_range", False), ("sigkill", False)],
)
def test_explain_names_the_search_as_the_next_step(name, is_next):
    notes = jobs.explain(stored(name))["notes"]
    assert any(f"zerowatch bisect --recording {stored(name)} --run " in note for note in notes) == is_next


@pytest.mark.parametrize(
    ("later", "fate"),
    [
        (stored("token_out_of_range", True), "is gone"),
        (stored("token_out_of_range"), "is here too"),
        (stored("float_input_bf16"), "may not have come to it"),
    ],
)
def test_compare_says_what_became_of_a_finding(later, fate):
    (line,) = (
        each
        for each in jobs.zerowatch("compare", later, stored("token_out_of_range")).stdout.splitlines()
        if "finding" in each
    )
    assert "IndexError" in line
    assert line.endswith(fate)
