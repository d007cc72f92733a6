"""The two halves meet only at the typed records, so a mistake on either side must fail mypy."""

import dataclasses
import json
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.expectations import RECORDINGS
from tests.jobs import ROOT
from zerowatch._format import header, layout, notes, tables
from zerowatch._format.record import from_json

TYPES = {
    kind.KIND: kind
    for kind in (*vars(notes).values(), *vars(tables).values(), header.Header)
    if dataclasses.is_dataclass(kind) and "KIND" in vars(kind)
}
# file, what it says, and the mistake
MISTAKES = [
    ("_record/integrations/accelerate.py", "runs=runs", "distributed_type=runs"),
    ("_diagnose/causes/uneven_batches.py", "end.batches is not None", "end.batchs is not None"),
    ("_diagnose/causes/lost_write.py", "notes.Write", "notes.Written"),
]


def lines_of(recording):
    with zipfile.ZipFile(recording) as bundle:
        for name in bundle.namelist():
            if name.endswith((layout.JOURNAL_FILE, layout.NOTES_FILE)):
                yield from filter(None, map(layout.split_line, bundle.read(name).rstrip(b"\0").split(b"\n")))


def facts_in(value, path=""):
    """Without those that a writer may leave out."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {fact for key, item in items for fact in facts_in(item, f"{path}/{key}")}
    return {(path, value)} if value else set()


def test_every_stored_line_has_a_type_that_keeps_all_of_it():
    lines = {(kind.decode(), text) for path in RECORDINGS.rglob("*.zip") for _, kind, text in lines_of(path)}
    assert len({kind for kind, _ in lines}) > 35
    lost = set()
    for kind, text in lines:
        stored = json.loads(text)
        written_again = json.loads(layout.split_line(layout.encode_line(from_json(TYPES[kind], stored))[:-1])[2])
        lost |= {(kind, path) for path, _ in facts_in(stored) - facts_in(written_again)}
    assert lost == set()


def test_every_kind_is_documented():
    manual = (ROOT / "docs" / "format.md").read_text()
    assert [kind for kind in TYPES if f"`{kind}`" not in manual] == []


@pytest.mark.slow
def test_a_mistake_on_either_side_fails_mypy(tmp_path):
    shutil.copytree(ROOT / "zerowatch", tmp_path / "zerowatch")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    changed_type = ("_format/notes.py", "    signal: int\n", "    signal: str\n")
    for file, right, wrong in (*MISTAKES, changed_type):
        path = tmp_path / "zerowatch" / file
        assert right in path.read_text()
        path.write_text(path.read_text().replace(right, wrong))
    report = subprocess.run([sys.executable, "-m", "mypy"], cwd=tmp_path, capture_output=True, text=True).stdout
    blamed = {line.partition(":")[0].removeprefix("zerowatch/") for line in report.splitlines() if ": error:" in line}
    writer_and_reader = {"_record/session/launcher.py", "_diagnose/model/endings/ending.py"}
    assert blamed >= {file for file, *_ in MISTAKES} | writer_and_reader
