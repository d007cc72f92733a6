"""Every command that reports has --json, and keeps to docs/schema.json."""

import shutil

import jsonschema
import pytest

from tests import schema
from tests.editing import unpack
from tests.expectations import stored
from zerowatch._cli import main
from zerowatch._cli.parser import GROUPS, build_parser

HANG, NAN, SOUND = (str(stored(name)) for name in ("vision_skipped_3", "nan_stays_in_weights", "grpo_cut_off"))
WRITE_FILES = {"run", "demo", "notebook", "report", "bundle", "export", "upload"}


@pytest.fixture
def printed(capsys):
    def run(name, *words):
        assert main([*map(str, words), "--json"]) in (0, 1)
        return schema.parsed(capsys.readouterr().out, name)

    return run


def test_each_command_is_in_one_group_and_has_json_unless_it_writes_files():
    commands = build_parser()[1]
    assert sorted(name for names in GROUPS.values() for name in names) == sorted(commands)
    assert {name for name, parser in commands.items() if "--json" not in parser.format_help()} == WRITE_FILES


def test_the_schema_refuses_a_field_that_it_does_not_know():
    with pytest.raises(jsonschema.ValidationError):
        schema.parsed('{"schema": 1, "runs": [], "more": 1}', "Runs")


def test_a_log_and_a_configuration(printed, tmp_path):
    assert printed("Diagnosis", "explain", stored("short_window").with_suffix(".log"))["run"] is None
    (tmp_path / "ds.json").write_text('{"zero_optimization": {"stag": 3}}')
    assert printed("Diagnosis", "check", tmp_path / "ds.json")["findings"]


def test_status_with_a_rank_that_has_no_recording(printed, tmp_path):
    shutil.rmtree(unpack("vision_skipped_3", tmp_path)[2])
    ranks = printed("Status", "status", tmp_path)["ranks"]
    assert [(rank["step"], rank["state"] == "no recording") for rank in ranks] == [(3, False), (3, False), (None, True)]


def test_a_loss_of_nan_is_null(printed):
    assert printed("Runs", "runs", NAN)["runs"][0]["last_loss"] is None
    partings = printed("Comparison", "compare", NAN, stored("nan_stays_in_weights", fixed=True))["curves"]
    assert [parting["here"] for parting in partings if parting["curve"] == "loss"] == [None]


def test_diff_profile_and_rules(printed):
    difference = printed("Diff", "diff", HANG)["differences"][0]
    assert "vision" in " ".join(difference["only_here"] + difference["only_there"])
    ranks = printed("Profile", "profile", SOUND)["ranks"]
    assert all(rank["tokens_per_second"] > 0 and sum(rank["shares"].values()) == pytest.approx(1) for rank in ranks)
    assert printed("Profile", "profile", stored("labels_from_shard"))["ranks"][0]["median_step_seconds"] is None
    assert {rule["kind"] for rule in printed("Rules", "rules")["rules"]} == {"cause", "symptom"}
    assert "Fix." in printed("Rules", "rules", "lost-write")["rules"][0]["text"]


@pytest.mark.parametrize(("options", "code"), [([], 0), (["--fail-on", "warning"], 1)])
def test_a_gate_can_fail_on_a_warning(options, code):
    assert main(["explain", NAN, *options]) == code
    assert main(["explain", str(stored("tiny_gathers")), *options]) == 0
