"""A finding says no more than the log shows. The logs are written, and model-labelled."""

import pytest

from tests import jobs
from tests.logs.reading import root, traceback

START = 'Traceback (most recent call last):\n  File "{}", line 7, in build\n    model = make()\n'
PANEL = "╭─── Traceback (most recent call last) ───╮\n│ {}:7 in build   │\n│ ❱  7 │   model = make()   │\n"
ERROR = "AttributeError: 'Block' object has no attribute 'width'\n"
ORIGINS = {"train.py": "the job's own code", "/env/site-packages/peft/model.py": "inside peft"}


@pytest.mark.parametrize("file", ORIGINS)
@pytest.mark.parametrize("frames", [START, f"{PANEL}╰──────╯\n"])
def test_a_whole_traceback_gives_the_origin(frames, file):
    assert ORIGINS[file] in root(frames.format(file) + ERROR).summary


@pytest.mark.parametrize("file", ORIGINS)
@pytest.mark.parametrize("frames", [PANEL, f"{START}  ...\n", f"{START}[snip]\n", f"{START}a\nb\nc\nd\n"])
def test_a_cut_traceback_gives_none(frames, file):
    finding = root(frames.format(file) + ERROR)
    assert (finding.summary, finding.kind) == ("the job raised AttributeError", None)
    assert "seems cut" in finding.evidence[0]
    assert all(site.label == "the last call shown" for site in finding.sites)


LOST = [
    "torch.distributed.DistBackendError: NCCL error in: a.cpp:1, remote process exited or there was a network error",
    "RuntimeError: [gloo/transport/tcp/pair.cc:598] Connection closed by peer [10.0.0.2]:4242",
]
EXIT = "failed (exitcode: {}) local_rank: {} (pid: 9)\n"


@pytest.mark.parametrize("error", LOST)
@pytest.mark.parametrize("ending", ["", EXIT.format(1, 0)])
def test_a_lost_connection_may_be_the_network(error, ending):
    finding = root(traceback(error, "train.py main", rank=0) + ending)
    assert "or the network failed" in finding.summary and "NCCL_SOCKET_IFNAME" in finding.fix


def test_another_ranks_exit_explains_a_lost_connection():
    finding = root(traceback(LOST[1], "train.py main", rank=0) + EXIT.format(3, 1))
    assert "exited with code 3" in finding.summary and finding.ranks == [1]


MISMATCH = "Installed CUDA version {} does not match the version torch was compiled with 12.4"


@pytest.mark.parametrize(("toolkit", "may_skip"), [("12.9", True), ("11.8", False)])
def test_skipping_the_cuda_check_is_advised_only_where_a_minor_version_was_refused(toolkit, may_skip):
    error = f"CUDAMismatchException: >- DeepSpeed Op Builder: {MISMATCH.format(toolkit)}, unable to compile"
    assert ("DS_SKIP_CUDA_CHECK" in root(traceback(error, "train.py main")).fix) == may_skip


def test_a_difference_that_deepspeed_accepted_is_not_blamed_for_a_failed_build():
    notice = "Installed CUDA version 12.9 has a minor version mismatch with the version torch was compiled with 12.4."
    finding = root(traceback("RuntimeError: Error building extension 'cpu_adam'", "train.py main") + notice)
    assert finding.confidence == "possible" and "DS_SKIP_CUDA_CHECK" not in str(finding)


def test_a_wrapper_of_ours_is_not_taken_for_the_users_line(tmp_path):
    (tmp_path / "job.log").write_text(
        "Traceback (most recent call last):\n"
        '  File "/home/me/train.py", line 7, in <module>\n'
        '  File "/env/zerowatch/_record/hooks.py (skipped like importlib._bootstrap)", line 197, in allreduce\n'
        "RuntimeError: refused\n"
    )
    (finding,) = jobs.explain(tmp_path / "job.log")["findings"]
    assert finding["sites"][0]["frames"][0]["file"] == "/home/me/train.py"
