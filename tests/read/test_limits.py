"""Small files that ask for much memory are refused, by every reader. Each command runs under a cap on its memory."""

import gzip
import io
import json
import lzma
import os
import pickle
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib

import pytest

from tests.expectations import stored
from zerowatch._archives import open_zip
from zerowatch._format import layout
from zerowatch._read import files

MB = 1 << 20
LOG = b'Traceback (most recent call last):\n  File "train.py", line 1, in f\nKeyError: 1\n'
CAPPED = """
import resource, sys, time
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
from zerowatch._cli import main
code = main()
print(time.process_time(), open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
sys.exit(code)
"""


def run(*arguments, stdin=None):
    """The exit code, all that was printed, and the seconds."""
    command = [sys.executable, "-c", CAPPED, *map(str, arguments)]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}  # each thread's buffer counts against the cap
    done = subprocess.run(command, input=stdin, capture_output=True, timeout=30, env=environment)
    assert b"Traceback" not in done.stderr, done.stderr.decode()
    seconds, kilobytes = map(float, done.stdout.split()[-2:])
    print(f"{seconds:.2f} s, {kilobytes / 1024:.0f} MB")
    assert kilobytes < 500_000
    return done.returncode, " ".join((done.stdout + done.stderr).decode().split()), seconds


def zipped(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method, compresslevel=1) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def tar_with_a_long(kind):
    header = tarfile.TarInfo("x")
    header.type = kind
    header.size = 1 << 30
    # Text that does not shrink keeps it within the limit on compression.
    megabyte = gzip.compress(os.urandom(2000).hex().encode().ljust(MB, b"a"))
    return gzip.compress(header.tobuf()) + megabyte * 1024


def xz_with_a_huge_dictionary():
    data = bytearray(lzma.compress(LOG))
    data[16] = 39  # 3 GB
    data[20:24] = struct.pack("<I", zlib.crc32(data[12:20]))
    return data


def bundle_with(name, data, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(stored("releases/8c2509b")) as bundle:
        members = {member: bundle.read(member) for member in bundle.namelist()}
    folder = next(member for member in members if "rank0" in member).rpartition("/")[0]
    return zipped(members | {f"{folder}/{name}": data}, method)


def loki(labels, lines):
    stream = {f"label{number}": "a" for number in range(labels)}
    values = [["1", line] for line in lines]
    return json.dumps({"data": {"result": [{"stream": stream, "values": values}]}}).encode()


REFUSED = {
    "bzip2.zip": (lambda: zipped({"job.log": LOG}, zipfile.ZIP_BZIP2), "packed with bzip2"),
    "lzma.zip": (lambda: zipped({"job.log": LOG}, zipfile.ZIP_LZMA), "packed with bzip2, LZMA"),
    "bzip2-bundle.zip": (lambda: bundle_with("journal", b"", zipfile.ZIP_BZIP2), "packed with bzip2"),
    "lines-bundle.zip": (lambda: bundle_with("journal", b"\n" * 60 * MB), "so it is no journal"),
    "long-name.tar.gz": (lambda: tar_with_a_long(tarfile.GNUTYPE_LONGNAME), "header is over 64 KB"),
    "long-pax.tar.gz": (lambda: tar_with_a_long(tarfile.XHDTYPE), "header is over 64 KB"),
    "dictionary.xz": (xz_with_a_huge_dictionary, "80 MB of memory"),
    "records.json": (lambda: b'[{"a":1}' + b",{}" * 21 * MB + b"]", "1,000,000 values"),
    "lines.json": (lambda: json.dumps([{"host": "h" * 100, "log": "a\n" * 20 * MB}]).encode(), "1,000,000 values"),
    "rows.csv": (lambda: b"time,message\n" + b"1,a\n" * 15 * MB, "1,000,000 values"),
    "wide.csv": (lambda: b"log,%b\n" % b",".join(b"%d" % n for n in range(9000)) + b"1\n" * MB, "1,000,000 values"),
    "aliases.yaml": (lambda: b"a: &a %b\ndeepspeed: [%b]" % (b"x" * 900_000, b"*a," * 19_000), "it is over 1 MB"),
    "number.yaml": (lambda: b"max_steps: " + b"1:" * 500_000 + b"1", "too large"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_input_past_a_limit_is_refused(name, tmp_path):
    make, reason = REFUSED[name]
    (tmp_path / name).write_bytes(make())
    code, text, seconds = run("check" if name.endswith(".yaml") else "explain", tmp_path / name)
    assert code == 2 and reason in text
    assert seconds < 3  # 2 s, and room for a busy machine


LINE = "step 1 " + "of a long line " * 20
ACCEPTED = {
    "export.json": lambda: json.dumps(
        [{"log": line} for line in ["🚀", *[LINE] * 200_000, *LOG.decode().splitlines()]], ensure_ascii=False
    ).encode(),
    "export.csv": lambda: ("time,message\n0,🚀\n" + f"1,{LINE}\n" * 200_000 + "2,KeyError: 1\n").encode(),
    "labels.json": lambda: loki(20_000, ["step 1"] * 20_000 + LOG.decode().splitlines()),
}


@pytest.mark.parametrize("name", ACCEPTED)
@pytest.mark.slow
def test_input_just_within_the_limits_is_explained(name, tmp_path):
    (tmp_path / name).write_bytes(ACCEPTED[name]())
    code, text, _ = run("explain", tmp_path / name)
    assert code == 1 and "KeyError" in text


def safetensors(header):
    return struct.pack("<Q", len(header)) + header


def many_values():
    return b"[" + b"{}," * 21 * MB + b"0]"


CHECKPOINTS = {
    "pytorch_model.bin": (lambda: zipped({"a/data.pkl": pickle.dumps({})}, zipfile.ZIP_BZIP2), "torch cannot read"),
    "model.safetensors": (lambda: safetensors(many_values()), "header of over 64 MB or 1,000,000 values"),
    "model.safetensors.index.json": (many_values, "has over 64 MB or 1,000,000 values"),
    "trainer_state.json": (many_values, "has over 64 MB or 1,000,000 values"),
}


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoints_file_past_a_limit_is_named(name, tmp_path):
    make, reason = CHECKPOINTS[name]
    (tmp_path / name).write_bytes(make())
    _, text, seconds = run("check", tmp_path)
    assert reason in text and "can be loaded" not in text
    assert seconds < 3


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("ds.json", ["check", "{}/ds.json"]),
        ("model.safetensors", ["check", "{}/model.safetensors"]),
        ("config.json", ["check", "--model", "{}"]),
        ("pytorch_model.bin", ["check", "{}"]),
    ],
)
def test_check_does_not_wait_for_a_pipe(name, arguments, tmp_path):
    os.mkfifo(tmp_path / name)
    code, text, _ = run(*(argument.format(tmp_path) for argument in arguments))
    assert code and "not a regular file" in text


def test_a_pipe_is_a_log_and_a_device_is_none():
    assert run("explain", "/dev/stdin", stdin=LOG)[0] == 1
    code, text, _ = run("explain", "/dev/zero")
    assert code == 2 and "is a device" in text


def test_a_pipe_in_a_recording_is_a_lost_file(tmp_path):
    with zipfile.ZipFile(stored("releases/8c2509b")) as bundle:
        bundle.extractall(tmp_path)
    ring = next(tmp_path.rglob(layout.EVENTS_FILE))
    ring.unlink()
    os.mkfifo(ring)
    assert run("explain", tmp_path)[0] in (0, 1)


def member(name, size, packed):
    info = zipfile.ZipInfo(name)
    info.file_size = size
    info.compress_size = packed
    return info


def members_of_a_run(ranks):
    names = (*layout.FILES, layout.COPY_FILE)
    folders = [f"launch{rank // 8}/rank{rank}" for rank in range(ranks)]
    folders += [f"launch{host}/launcher{ranks + host}" for host in range(ranks // 8)]
    return [member(f"{folder}/{name}", 8 * MB, MB) for folder in folders for name in names]


def test_the_bundle_of_8192_ranks_is_within_the_limits():
    assert files.bundle_refusal(members_of_a_run(8192)) is None


def test_a_zip_file_with_the_files_of_2560_ranks_opens():
    names = [info.filename for info in members_of_a_run(2560)]
    archive = open_zip(io.BytesIO(zipped(dict.fromkeys(names, b""), zipfile.ZIP_STORED)), "run.zip")
    assert archive.namelist() == names


@pytest.mark.parametrize(
    ("members", "reason"),
    [
        ([member("a/journal", 1, 1)] * 200_001, "over 200,000 files"),
        ([member("a" * 60_000, 1, 1)] * 500, "longer list of files"),
        ([member("a/notes.ring", 65 * MB, MB)], "64 MB for one file"),
        ([member("a/" * 30_000, 1, 1)], "16 deep"),
        ([member("a/journal", 60 * MB, 60_000)] * 2, "100 times their size"),
    ],
)
def test_a_bundle_past_a_limit(members, reason):
    assert reason in files.bundle_refusal(members)
