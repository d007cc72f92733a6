import json
import subprocess
import sys

import pytest

from tests.check.checking import codes, findings
from tests.expectations import stored
from zerowatch._check.configs import read_config
from zerowatch._check.environment import probe_problems
from zerowatch._cli import main
from zerowatch._errors import UnreadableInput
from zerowatch._format import notes
from zerowatch._read.run import find_runs

ZERO3 = {
    "zero_optimization": {"stage": 3, "stage3_gather_16bit_weights_on_model_save": True},
    "train_batch_size": "auto",
}
ACCELERATE = (
    "distributed_type: DEEPSPEED\nnum_processes: 8\ndeepspeed_config:\n  zero_stage: 3\n  "
    "zero3_save_16bit_model: true\n"
)
# The settings of huggingface/trl#2851 that matter, with its slip of a missing space.
GRPO = """\
dataset_id_or_path:xx
max_steps: 450
per_device_train_batch_size: 1
gradient_accumulation_steps: 8
gradient_checkpointing: true
gradient_checkpointing_kwargs:
  use_reentrant: false
max_completion_length: 1024
num_generations: 8
use_vllm: true
"""


@pytest.fixture
def run_check(tmp_path):
    """Without the silent bugs of old releases, which have tests of their own."""

    def run(*args, **kwargs):
        found = findings(tmp_path, *args, **kwargs)
        return [finding for finding in found if finding.cause != "silent-upstream-bug"]

    return run


def test_the_configuration_of_trl_2851_draws_the_rotary_warning_on_its_versions(run_check):
    files = {"zero3.yaml": ACCELERATE, "grpo.yaml": GRPO}
    slip, rotary = run_check(files, "2024-10")
    assert (slip.severity, slip.sites[0].frames[0].line) == ("error", 1)
    assert (rotary.cause, rotary.severity, rotary.sites[0].frames[0].line) == (
        "synced-generation-without-cache",
        "warning",
        5,
    )
    assert "upgrade trl 0.14.0 to 0.22.0" in rotary.fix
    assert codes(run_check(files, "current")) == [slip.summary]


LORA_GRPO = "per_device_train_batch_size: 2\nnum_generations: 2\nuse_peft: true\n"
OWN_OPTIMIZER = ZERO3 | {"optimizer": {"type": "AdamW"}}
SFT = "per_device_train_batch_size: 2\ngradient_accumulation_steps: 2\nmax_steps: 6\n"


@pytest.mark.parametrize(
    ("files", "bad", "good", "code"),
    [
        (
            {"ds.json": OWN_OPTIMIZER, "t.yaml": LORA_GRPO},
            {"stack": "2025-11"},
            {"stack": "2025-11", "deepspeed": "0.19.3"},
            "renumbered-while-recording",
        ),
        (
            {"ds.json": ZERO3, "t.yaml": SFT},
            {"stack": "2025-02", "ranks": 2, "rows": 20},
            {"stack": "2025-02", "ranks": 2, "rows": 16},
            "short-accumulation-window",
        ),
        (
            {"ds.json": ZERO3, "t.yaml": SFT},
            {"stack": "2025-02", "ranks": 2, "rows": 20},
            {"stack": "2025-11", "ranks": 2, "rows": 20},
            "short-accumulation-window",
        ),
        (
            {"ds.json": ZERO3, "t.yaml": SFT},
            {"stack": "2024-10", "deepspeed": "0.16.0"},
            {"stack": "2024-10"},
            "no-sync-incompatible",
        ),
        (
            {"ds.json": ZERO3, "t.yaml": SFT},
            {"stack": "2024-10", "deepspeed": "0.16.0", "transformers": "4.45.2"},
            {"stack": "2024-10", "deepspeed": "0.16.0", "accelerate": "1.9.0"},
            "no-sync-incompatible",
        ),
        (
            {"ds.json": ZERO3, "t.yaml": f"{SFT}num_generations: 2\n"},
            {"stack": "2025-02", "ranks": 2, "rows": 10},
            {"stack": "2025-02", "ranks": 2, "rows": 10, "trl": "0.16.0"},
            "short-accumulation-window",
        ),
        (
            {"ds.json": ZERO3, "t.yaml": "num_generations: 2\n"},
            {"stack": "2025-02", "deepspeed": "0.16.4"},
            {"stack": "2025-02"},
            "hook-version-skew",
        ),
        (
            {
                "ds.json": {
                    "train_batch_size": 32,
                    "train_micro_batch_size_per_gpu": 2,
                    "gradient_accumulation_steps": 4,
                }
            },
            {"ranks": 3},
            {"ranks": 4},
            "batch-config-mismatch",
        ),
    ],
)
def test_a_problem_is_reported_only_where_it_will_be_hit(run_check, files, bad, good, code):
    assert codes(run_check(files, **bad)) == [code]
    assert run_check(files, **good) == []


@pytest.mark.parametrize(
    ("files", "text", "line"),
    [
        (
            {"ds.json": {"steps_per_print": 1, "zero_optimisation": {"stage": 3}}},
            "does not read zero_optimisation.stage",
            4,
        ),
        ({"ds.json": {"zero_optimization": {"stage": 3, "overlap_com": True}}}, "has no key overlap_com", 4),
        ({"ds.json": ZERO3 | {"gradient_cliping": 1}}, "gradient_clipping is", 7),
        ({"ds.json": {"bf16": {"enabled": True}, "fp16": {"enabled": True}}}, "both enabled", 6),
        ({"ds.json": ZERO3 | {"gradient_accumulation_steps": "2"}, "t.yaml": SFT}, "is '2' for DeepSpeed", 7),
        ({"a.yaml": ACCELERATE.replace("DEEPSPEED", "MULTI_GPU")}, "does not run DeepSpeed", 1),
        ({"a.yaml": ACCELERATE.replace("zero_stage", "zero_stag")}, "zero_stage is", 4),
    ],
)
def test_a_mistake_gets_its_line(run_check, files, text, line):
    (finding,) = run_check(files)
    assert text in finding.summary
    assert finding.sites[0].frames[0].line == line


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(run_check, encoding):
    text = '{\r\n  // comment\r\n  zero_optimization: {"stage": 3,},\r\n  "train_batch_size": 7,\r\n}\r\n'
    finding, remark = run_check({"ds.json": text.encode(encoding)}, ranks=2)
    assert remark.severity == "info" and "Trainer" in remark.summary
    assert (finding.symptom, finding.sites[0].frames[0].line) == ("batch-config-mismatch", 4)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("ds.json", '{\n"optimizer": 1,\n"optimizer": 2\n}', r"ds.json:3: the key 'optimizer' appears twice"),
        ("ds.json", '{\n"a": {"b": 1\n', r"ds.json:\d: "),
        ("t.yaml", "a: 1\n b: [\n", r"t.yaml:2: "),
        ("t.yaml", "", "found nothing"),
        ("t.yaml", "colour: red\n", "none of its keys"),
    ],
)
def test_a_broken_file_gets_its_line_and_reason(run_check, name, text, message):
    with pytest.raises(UnreadableInput, match=message):
        run_check({name: text})


def test_the_command_follows_references_and_imports_no_training_library(tmp_path):
    (tmp_path / "ds.json").write_text('{"train_batch_size": 7}')
    (tmp_path / "t.yaml").write_text("deepspeed: ds.json\nper_device_train_batch_size: 2\n")
    code = (
        "import sys, zerowatch._cli as c; code = c.main(); sys.exit(9 if {'torch', 'deepspeed'} & "
        "set(sys.modules) else code)"
    )
    done = subprocess.run([sys.executable, "-c", code, "check", tmp_path / "t.yaml", "--json"], capture_output=True)
    report = json.loads(done.stdout)
    assert (done.returncode, report["findings"][0]["symptom"]) == (1, "batch-config-mismatch")
    assert "ZEROWATCH=1 works in this environment" in report["notes"]


def test_an_environment_that_is_in_order_is_described_only_when_asked(tmp_path, capsys):
    (tmp_path / "ds.json").write_text(json.dumps(ZERO3))
    said = {}
    for name, words in {"alone": [], "file": [tmp_path / "ds.json"], "-v": [tmp_path / "ds.json", "-v"]}.items():
        main(["check", *map(str, words)])
        text = capsys.readouterr().out
        said[name] = "ZEROWATCH=1 works" in text, "probes that will" in text
    assert said == {"alone": (True, False), "file": (False, False), "-v": (True, True)}


def test_the_probes_that_it_promises_are_those_that_attach():
    process = find_runs([stored("resume_from_small_checkpoint")])[0].first
    assert probe_problems().items() <= {(note.name, note.problem) for note in process.pinned(notes.Probe)}


def test_a_yaml_key_is_found_where_it_is_nested_and_not_where_it_is_mentioned(tmp_path):
    lines = ["distributed_type: DEEPSPEED", "note: |", "  deepspeed_config:", "  zero_stage: 1", "deepspeed_config:"]
    (tmp_path / "a.yaml").write_text("\n".join([*lines, "  other: {zero_stage: 2}", "  'zero_stage': 3"]))
    config = read_config(str(tmp_path / "a.yaml"))
    assert config.site("deepspeed_config.zero_stage").frames[0].line == 7
    assert config.site("deepspeed_config.absent").frames[0].line == 5
