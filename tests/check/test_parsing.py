"""Limits, and files of any shape."""

import json
import time

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.check.checking import findings, write
from tests.check.test_frameworks import AXOLOTL, NOT_REENTRANT, ZERO3
from zerowatch._check import configuration_findings, schema
from zerowatch._check.configs import read_configs
from zerowatch._check.job import Job
from zerowatch._errors import UnreadableInput

FLOOD = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("t.yaml", "deepspeed: &a {self: *a}", "an alias stands inside"),
        ("t.yaml", FLOOD, "over 20,000 values"),
        ("t.yaml", "a: [" + "1," * 400_000 + "]", "over 20,000 values"),
        ("t.yaml", "a: " + "[" * 100_000, "nested over 50"),
        ("t.yaml", "a: 1\n" * 300_000, "over 1 MB"),
        ("ds.json", "[" * 100_000, "nested over 50"),
        ("ds.json", '{"a":' * 60 + "1" + "}" * 60, "nested 50 deep"),
        ("ds.json", '{"train_batch_size": ' + "9" * 9000 + "}", "too large"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_past_a_limit_is_refused_quickly(name, text, reason, tmp_path):
    began = time.process_time()
    with pytest.raises(UnreadableInput, match=reason):
        read_configs(write(tmp_path, {name: text}), None)
    assert time.process_time() - began < 2


def test_aliases_as_people_use_them(tmp_path):
    text = "base: &base {stage: 3}\noutput_dir: o\ndeepspeed:\n  zero_optimization: {<<: *base, overlap_com: true}"
    assert "has no key overlap_com" in findings(tmp_path, {"t.yaml": text})[0].summary


def answers_or_refuses(folder, files):
    versions = {"deepspeed": "0.18.2", "accelerate": "1.4.0", "transformers": "4.49.0", "trl": "0.15.1"}
    try:
        job = Job(read_configs(write(folder, files), 2), versions, 2, 1001)
        assert all(finding.summary for finding in configuration_findings(job))
    except UnreadableInput as error:
        assert str(error)


ODD = st.sampled_from([None, True, 0, 3, -1, 0.5, float("inf"), float("nan"), 10**400, "auto", "\0", "{", [3], {1: 2}])
NAMES = """base_model model stage template tuner_type dist_config deepspeed accelerate_config num_train_epochs max_steps
    per_device_train_batch_size micro_batch_size batch_size gradient_accumulation_steps num_generations use_peft optim
    gradient_checkpointing_kwargs learning_rate bf16 quantization_bit quantization_method trl adapter num_epochs"""


def mappings(names, values=ODD):
    return st.dictionaries(st.sampled_from(sorted(names)), values, max_size=8)


@settings(max_examples=150)
@given(
    mappings(NAMES.split()),
    mappings(["train_batch_size", "gradient_accumulation_steps", "optimizer", "scheduler", "bf16", "fp16"]),
    mappings(schema.SECTIONS["zero_optimization"], ODD | mappings(["device", "ratio"])),
    mappings(["num_processes", "num_machines", "deepspeed_config"], ODD | mappings(schema.ACCELERATE_DEEPSPEED)),
)
def test_values_of_any_type_never_give_a_traceback(tmp_path_factory, trainer, top, zero, accelerate):
    files = {
        "t.yaml": yaml.safe_dump({"output_dir": "o", **trainer}),
        "a.yaml": yaml.safe_dump({"distributed_type": "DEEPSPEED", **accelerate}),
        "ds.json": {**top, "zero_optimization": {"stage": 3, **zero}},
    }
    for some in (files, {"t.yaml": files["t.yaml"]}, {"a.yaml": files["a.yaml"]}):
        answers_or_refuses(tmp_path_factory.getbasetemp(), some)


SLIPS = st.sampled_from([*"{}[],:\"'#&*!|>\t\n\\-?", "/*", "!!int ", "!!timestamp ", "<<: ", "\\ud800", "1e999"])


@settings(max_examples=200)
@given(st.booleans(), st.lists(st.tuples(st.floats(0, 1), st.integers(0, 5), SLIPS), max_size=4))
def test_slips_of_the_keyboard_never_give_a_traceback(tmp_path_factory, is_json, edits):
    text = json.dumps(ZERO3, indent=1) if is_json else AXOLOTL + NOT_REENTRANT
    for share, removed, inserted in edits:
        place = int(share * len(text))
        text = text[:place] + inserted + text[place + removed :]
    answers_or_refuses(tmp_path_factory.getbasetemp(), {"ds.json" if is_json else "t.yaml": text})
