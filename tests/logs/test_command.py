"""`zerowatch explain` on each kind of input, and `zerowatch rules`."""

import gzip
import json
import random
import subprocess
import sys

import pytest

from tests.logs.reading import RECORDINGS, traceback
from zerowatch._cli import main
from zerowatch._diagnose.findings.finding import Diagnosis
from zerowatch._diagnose.logs.diagnose import add_log
from zerowatch._known.symptoms import SYMPTOMS
from zerowatch._logs.log import read_logs

LOG = RECORDINGS / "two_engines_deque.log"


@pytest.fixture
def explain(capsys):
    def run(*paths):
        code = main(["explain", "--json", *map(str, paths)])
        return code, json.loads(capsys.readouterr().out)

    return run


def gist(report):
    return [(finding["symptom"], finding["ranks"]) for finding in report["findings"]]


def test_gzip_reads_like_the_plain_file(explain, tmp_path):
    (tmp_path / "job.log.gz").write_bytes(gzip.compress(LOG.read_bytes()))
    assert explain(tmp_path / "job.log.gz") == explain(LOG)


def test_a_cut_gzip_gives_what_it_has(explain, tmp_path):
    (tmp_path / "job.log.gz").write_bytes(gzip.compress(LOG.read_bytes())[:-40])
    _, report = explain(tmp_path / "job.log.gz")
    assert gist(report)[0][0] == "empty-deque"
    assert "damaged" in report["notes"][0]


def test_standard_input_needs_no_torch(explain):
    script = "import sys; sys.modules['torch'] = None; from zerowatch._cli import main; sys.exit(main())"
    command = [sys.executable, "-c", script, "explain", "--json", "-"]
    result = subprocess.run(command, input=LOG.read_bytes(), capture_output=True)
    assert (result.returncode, json.loads(result.stdout)) == explain(LOG)


@pytest.mark.parametrize("layout", ["rank{}.log", "attempt_0/{}/stderr.log"])
def test_per_rank_files_are_one_job(explain, tmp_path, layout):
    errors = ["RuntimeError: Timed out waiting 5ms for recv operation", "RuntimeError: 'weight' must be 2-D"]
    paths = [tmp_path / layout.format(rank) for rank in range(2)]
    for path, error in zip(paths, errors, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(traceback(error, "train.py main"))
    (tmp_path / "weights").write_bytes(random.Random(0).randbytes(5000))
    assert explain(tmp_path) == explain(*paths)
    assert gist(explain(tmp_path)[1]) == [("partitioned-weight", [1])]


def test_a_log_adds_its_evidence_to_a_recording(explain):
    (alone,) = explain(LOG.with_suffix(".zip"))[1]["findings"]
    (both,) = explain(LOG, LOG.with_suffix(".zip"))[1]["findings"]
    assert both["evidence"].pop().startswith("The log shows empty-deque")
    assert both == alone


def test_a_failed_log_beside_a_healthy_recording_is_questioned():
    recorded = Diagnosis("completed", [])
    add_log(recorded, read_logs([str(LOG)]))
    assert recorded.has_error
    assert "different runs" in recorded.notes[-1]


def test_a_log_with_no_error_exits_0(explain, tmp_path):
    (tmp_path / "job.log").write_text("{'loss': 1.5, 'epoch': 1.0}\n")
    code, report = explain(tmp_path / "job.log")
    assert (code, report["outcome"], report["findings"]) == (0, "unknown", [])


@pytest.mark.parametrize(
    ("content", "reason"),
    [(None, "does not exist"), (b"", "is empty"), (random.Random(0).randbytes(5000), "is a binary file")],
    ids=["missing", "empty", "binary"],
)
def test_unreadable_input_exits_2_with_the_reason(capsys, tmp_path, content, reason):
    if content is not None:
        (tmp_path / "job.log").write_bytes(content)
    assert main(["explain", str(tmp_path / "job.log")]) == 2
    assert reason in capsys.readouterr().err


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_log_text_never_reaches_the_terminal_as_control_codes(capsys, tmp_path, options):
    codes = "\x1b[2J\x1b]0;title\x07\x1bc\x9b2J\u202e\x08"
    log = "a line of ordinary output\n" * 20 + traceback(f"ValueError: {codes} [bold]x", f"a{codes}.py main")
    (tmp_path / "job.log").write_text(log)
    assert main(["explain", *options, str(tmp_path / "job.log")]) == 1
    printed = capsys.readouterr().out
    assert "[bold]x" in printed
    assert printed.replace("\n", "").isprintable()


def test_rules_lists_and_describes_every_symptom(capsys):
    assert main(["rules"]) == 0
    listing = capsys.readouterr().out
    for code, symptom in SYMPTOMS.items():
        assert f"  {code} " in listing
        assert main(["rules", code]) == 0
        assert capsys.readouterr().out.startswith(symptom.headline), code


def test_rules_suggests_a_near_code(capsys):
    assert main(["rules", "empty-dequeue"]) == 2
    assert "Did you mean empty-deque?" in capsys.readouterr().err
