"""Sharing fails closed: it keeps what is declared, and drops the rest."""

import dataclasses
import json
import zipfile

import pytest

from tests.editing import diagnose, raw_line, rewrite, unpack
from tests.expectations import RECORDINGS
from zerowatch._check import schema
from zerowatch._cli import main
from zerowatch._format import layout, notes
from zerowatch._format.text import Code, Private, Text
from zerowatch._read.lines import read_lines
from zerowatch._read.run import find_runs
from zerowatch._sharing.declarations import LINES, declared_part
from zerowatch._sharing.filter import Filter

SECRET = "falcon"


def shared_text(recording, tmp_path):
    for command, name in (("bundle", "out.zip"), ("report", "out.md")):
        assert main([command, str(recording), "-o", str(tmp_path / name)]) == 0
    with zipfile.ZipFile(tmp_path / "out.zip") as bundle:
        members = b"".join(name.encode() + bundle.read(name) for name in bundle.namelist())
    return members.decode("latin-1") + (tmp_path / "out.md").read_text()


def causes(path):
    diagnosis = diagnose(path)
    return [(finding.cause, finding.confidence) for finding in diagnosis.findings], diagnosis.notes


def tensor(name):
    return {"name": name, "device": "cpu", "dtype": "float32", "shape": [1]}


@pytest.mark.parametrize(
    ("name", "kind", "change"),
    [
        ("gather_int", "engine", {"config": {f"/mnt/{SECRET}/data": 1, f"s3://{SECRET}": {f"{SECRET}_size": True}}}),
        ("gather_int", "engine", {"config": {"optimizer": {"type": SECRET}, "sink": [{"type": SECRET}]}}),
        ("gather_int", "exception", {"config": {SECRET: None}}),
        ("float_input_bf16", "inputs", {"tensors": [tensor(SECRET)]}),
        (
            "gather_int",
            "exception",
            {"inputs": [{"name": SECRET, "shape": [], "earlier_passes": 0, "smallest": None, "largest": None}]},
        ),
        ("empty_state_dict", "empty-save", {"names": [f"{SECRET}.weight", f"/mnt/{SECRET}"]}),
        ("resume_half_written", "checkpoint", {"files": [{"name": SECRET, "size": 1}]}),
        ("gather_int", "process", {"environment": {"NCCL_SOCKET_IFNAME": SECRET, f"{SECRET.upper()}_JOB": "1"}}),
        # What no declaration covers:
        ("short_window", "chapter", {"comment": SECRET}),
        ("short_window", "chapter", {"epoch": SECRET}),
        ("gather_int", "status", {"memory": {"resident": 1, SECRET: 1}}),
        ("gather_int", "group", {"owner": SECRET}),
        ("gather_int", "call", {"dtype": {"name": SECRET}}),
    ],
)
def test_private_text_is_not_shared_and_the_diagnosis_stays(name, kind, change, tmp_path):
    for process in unpack(name, tmp_path / "run"):
        rewrite(process, lambda found, facts: facts | change if found == kind else facts)
    files = [path for path in (tmp_path / "run").rglob("*") if path.is_file()]
    assert any(SECRET.encode() in path.read_bytes() for path in files)
    assert SECRET not in shared_text(tmp_path / "run", tmp_path).lower()
    assert causes(tmp_path / "out.zip") == causes(tmp_path / "run")


def test_an_unknown_note_row_or_file_is_dropped_and_nothing_seems_lost(tmp_path):
    for process in unpack("gather_int", tmp_path / "run"):
        number = read_lines(process, layout.NOTES_FILE).newest + 1
        note = raw_line(number, f"{SECRET}-note", {"step": 3, "text": SECRET})
        ring = process / layout.NOTES_FILE
        ring.write_bytes((ring.read_bytes().rstrip(b"\0") + note).ljust(layout.NOTES_BYTES, b"\0"))
        with (process / layout.JOURNAL_FILE).open("ab") as journal:
            journal.write(raw_line(0, "row", {"text": SECRET}))
        (process / f"{SECRET}.txt").write_text(SECRET)
    assert SECRET not in shared_text(tmp_path / "run", tmp_path)
    shared = find_runs([tmp_path / "out.zip"])[-1].first
    assert (shared.damage, shared.last(notes.Removed).step) == ([], 3)


def test_a_field_that_is_private_or_undeclared_is_emptied():
    fields = {"a": Code, "b": Private, "c": Private | None, "d": str, "e": list[str], "f": dict[str, int], "g": dict}
    data = {"a": "x", "b": "x", "c": "x", "d": "x", "e": ["x"], "f": {"x": 1}, "g": {"x": 1}}
    shared = Filter([], []).json(dataclasses.make_dataclass("New", fields.items()), data)
    assert shared == {"a": "x", "b": "", "c": None, "d": "", "e": [""], "f": {}, "g": None}


def test_every_kind_of_private_text_is_rewritten():
    for text in set(Text) - {Text.CODE}:
        value = {"RANK": SECRET} if text in (Text.CONFIG, Text.ENVIRONMENT) else f"x.y/{SECRET}/z"
        assert SECRET not in str(Filter([], [])._rewrite(text, value, {}))


def test_the_declarations_fit_all_that_real_jobs_wrote():
    lines = set()
    for path in RECORDINGS.glob("*.zip"):
        with zipfile.ZipFile(path) as bundle:
            for name in bundle.namelist():
                if name.endswith(f"rank0/{layout.JOURNAL_FILE}"):
                    lines.update(line[1:] for line in map(layout.split_line, bundle.read(name).splitlines()[1:]))
    assert len({kind for kind, _ in lines}) > 35
    for kind, text in lines:
        stored = json.loads(text)
        assert declared_part(LINES[kind.decode()], stored, lambda _, value, __: value) == stored


def shared_config(config):
    return Filter([], []).json(notes.Engine, {"config": config})["config"]


def test_deepspeeds_own_keys_are_shared():
    sections = (schema.TOP, *schema.SECTIONS.values(), *schema.SCHEDULERS.values())
    config = {key: 500 for section in sections for key in section} | {"zero_optimisation": {"stage": 3}}
    config["optimizer"] = {"type": "AdamW", "params": {"lr": "1e-5", "betas": [0.9, 0.99], "adam_w_mode": "auto"}}
    assert shared_config(config) == config


def test_a_custom_key_loses_its_numbers_but_not_a_stray_stage():
    config = {"account": {"size": 123456}, "my_zero_stage": 3, "wandb": {"team": "10.2.3.4"}}
    assert shared_config(config) == {"key1": {"size": "value1"}, "key2_zero_stage": 3, "wandb": {"team": "value2"}}
