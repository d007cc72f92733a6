"""A log gives the same answer in whatever it is sent in, and what cannot be read is named."""

import bz2
import csv
import gzip
import io
import json
import lzma
import subprocess
import sys
import tarfile
import time
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.expectations import stored
from tests.logs.reading import RECORDINGS, diagnose
from zerowatch._cli import main
from zerowatch._errors import UnreadableInput

TEXT = (RECORDINGS / "two_engines_deque.log").read_text()
DATA, LINES = TEXT.encode(), TEXT.splitlines()


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def tarred(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def records(field):
    return [{"time": 1000 + number, "host": "n 1", **field(line)} for number, line in enumerate(LINES)]


def json_lines(rows):
    return "\n".join(map(json.dumps, rows)).encode()


def table(rows):
    file = io.StringIO()
    writer = csv.DictWriter(file, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue().encode()


def notebook(*outputs):
    cell = {"cell_type": "code", "source": ["raise KeyError('no output')"], "outputs": list(outputs)}
    return json.dumps({"cells": [cell], "nbformat": 4}, indent=1).encode()


MESSAGES = records(lambda line: {"message": line})
FORMS = {
    "job.log.xz": lzma.compress(DATA),
    "job.log.bz2": bz2.compress(DATA),
    "logs.zip": zipped({"a/job.log": DATA, "__MACOSX/a/._job.log": b"\0\5\26\7", "a/model.bin": b"KeyError: 1"}),
    "logs.tar": tarred({"./job.out": DATA}),
    "logs.tar.xz": lzma.compress(tarred({"job.log.gz": gzip.compress(DATA)})),
    "twice.zip": zipped({"inner.zip": zipped({"job.log": DATA})}),
    "misnamed.log": gzip.compress(DATA),
    "docker.log": json_lines(records(lambda line: {"log": f"{line}\n", "stream": "stderr"})),
    "cloud.jsonl": json_lines(records(lambda line: {"jsonPayload": {"message": line}})),
    "own-field.jsonl": json_lines(records(lambda line: {"zeile": line, "job": "my big job"})),
    "newest-first.jsonl": json_lines(MESSAGES[::-1]),
    "newest-first.json": json.dumps(MESSAGES[::-1], indent=2).encode(),
    "events.json": json.dumps({"events": MESSAGES}).encode(),
    "export.csv": table(MESSAGES),
    "stream.ipynb": notebook({"output_type": "stream", "text": TEXT.splitlines(keepends=True)}),
    "error.ipynb": notebook({"output_type": "error", "ename": "IndexError", "traceback": LINES}),
    "config-first.log": b'{\n "zero_optimization": {"stage": 3}\n}\n' + DATA,
}


@pytest.mark.parametrize("name", FORMS)
def test_the_same_answer(name, tmp_path, capsys):
    (tmp_path / name).write_bytes(FORMS[name])
    assert main(["explain", "--json", str(tmp_path / name)]) == 1
    expected = [finding.as_json() for finding in diagnose(DATA).findings]
    assert json.loads(capsys.readouterr().out)["findings"] == expected
    assert [finding.as_json() for finding in diagnose(FORMS[name]).findings] == expected  # on standard input


def test_members_give_their_ranks():
    log = b'Traceback (most recent call last):\n  File "train.py", line 1, in f\nKeyError: 1\n'
    assert diagnose(zipped({"rank3.log": log})).findings[0].ranks == [3]


def bundle_as_tar():
    with zipfile.ZipFile(stored("releases/8c2509b")) as bundle:
        return tarred({name: bundle.read(name) for name in bundle.namelist()})


REFUSED = {
    "job.log.zst": (b"\x28\xb5\x2f\xfd" + DATA, "zstdcat"),
    "shot.png": (b"\x89PNG\r\n", "a picture"),
    "page.log": (b"<!DOCTYPE html><pre>step 1</pre>", "a web page"),
    "log.docx": (zipped({"[Content_Types].xml": b"<a/>"}), "office document"),
    "cut.zip": (FORMS["logs.zip"][:500], "cut or damaged zip"),
    "cut.ipynb": (FORMS["stream.ipynb"][:900], "cut or damaged"),
    "unrun.ipynb": (notebook(), "no printed output"),
    "ds.json": (b'{"zero_optimization": {"stage": 3}}', "zerowatch check"),
    "train.yaml": (b"max_steps: 3", "zerowatch check"),
    "letter.txt": (b"Dear all,\nlunch is at noon.\n", "looks like a job's console output"),
    "weights.zip": (zipped({"model.bin": b"1"}), "no recording and no log"),
    "runs.tar": (bundle_as_tar(), "holds a recording: unpack it"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_not_understood_is_named(name, tmp_path, capsys):
    (tmp_path / name).write_bytes(REFUSED[name][0])
    assert main(["explain", str(tmp_path / name)]) == 2
    assert REFUSED[name][1] in " ".join(capsys.readouterr().err.split())


def layered(data, times):
    return layered(gzip.compress(data), times - 1) if times else data


PAST_THE_LIMITS = {
    "many.zip": (lambda: zipped({f"{number}.log": b"" for number in range(210_000)}), "over 200,000 files"),
    "some.zip": (lambda: zipped({f"{number}.log": b"" for number in range(20_001)}), "over 20,000 files"),
    "many.tar.gz": (lambda: gzip.compress(tarred({f"{n}.log": b"" for n in range(20_001)})), "over 20,000 files"),
    "bomb.gz": (lambda: gzip.compress(b"step\n" * 4_000_000) * 500, "500 times its size"),
    "bomb.xz": (lambda: lzma.compress(b"step 1\n" * 4_000_000, preset=1) * 500, "500 times its size"),
    "onion.gz": (lambda: layered(DATA, 9), "packed over 5 times"),
    "huge.ipynb": (lambda: b'{"cells": [' + b" " * (65 << 20), "over 64 MB"),
    "deep.json": (lambda: b'{"a":' * 100_000, "cut or damaged"),
}
MEASURED = """
import resource, sys
from zerowatch._cli import main
code = main()
print(resource.getrusage(resource.RUSAGE_SELF).ru_utime, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
sys.exit(code)
"""


@pytest.mark.long
@pytest.mark.parametrize("name", PAST_THE_LIMITS)
def test_input_past_a_limit_is_refused_quickly(name, tmp_path):
    make, reason = PAST_THE_LIMITS[name]
    (tmp_path / name).write_bytes(make())
    done = subprocess.run([sys.executable, "-c", MEASURED, "explain", tmp_path / name], capture_output=True, text=True)
    assert done.returncode == 2 and reason in " ".join(done.stderr.split())
    seconds, kilobytes = map(float, done.stdout.split())
    assert seconds < 3 and kilobytes < 500_000  # 2 s, and room for a busy machine


def answers_or_refuses(data):
    began = time.process_time()
    try:
        assert all(finding.confidence != "established" for finding in diagnose(data).findings)
    except UnreadableInput as error:
        assert str(error)
    assert time.process_time() - began < 2


@given(st.sampled_from(sorted(FORMS)), st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), st.binary(max_size=9))))
def test_damage_never_gives_a_traceback(name, edits):
    data = FORMS[name]
    for share, removed, inserted in edits:
        place = int(share * len(data))
        data = data[:place] + inserted + data[place + removed :]
    answers_or_refuses(data)


KEYS = st.sampled_from(["cells", "outputs", "text", "traceback", "log", "time", "loss", "frames", "pid", "events"])
LEAVES = st.none() | st.integers() | st.floats() | st.text(st.characters(), max_size=8) | st.just("KeyError: 1")
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4))


@given(st.lists(st.dictionaries(KEYS, VALUES, max_size=4), max_size=4))
def test_json_of_any_shape_never_gives_a_traceback(rows):
    answers_or_refuses(json_lines(rows))
    answers_or_refuses(json.dumps(rows).encode())


PIECES = [
    *("Process 1: python\nPython v3\n", 'Thread 1 (idle): "MainThread"\n', "Thread 0x1 (most recent call first):\n"),
    *("Current thread 0x2 (most recent call first):\n", "Fatal Python error: Segmentation fault\n", "[rank1]: "),
    *('  File "a.py", line 1 in <module>\n', "    barrier (torch/distributed/c.py:1)\n", "    f (a.py:2)\n"),
    *("zerowatch attach: rank 1 of 2 on a, moving\n", "{'loss': nan, 'grad_norm': inf}\n", "loss: 1e999 ", "\r"),
    *("OVERFLOW! Rank 0 Skipping step. Attempted loss scale: 4, reducing to 2\n", "Traceback (most recent call last)"),
]


@given(st.lists(st.sampled_from(PIECES), max_size=25))
def test_dumps_and_metrics_in_any_order_never_give_a_traceback(pieces):
    answers_or_refuses("".join(pieces))
