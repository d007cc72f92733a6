"""What is read from the user's own files: the console's lines, the brief, and what changed since a good run."""

import re
import shutil
import subprocess

import pytest

import zerowatch
from tests import jobs
from tests.expectations import stored
from tests.simulated import renamed
from zerowatch._cli import main
from zerowatch._output.brief import MOST_WORDS

TRAIN = """\
import zerowatch
from collate import collate
from toy import TinyLM, done, lm_loss, make_engine, setup, update
from torch.utils.data import DataLoader

TOKEN = "hf_{token}"
zerowatch.install()
setup()
engine = make_engine(TinyLM(layers=1))
for ids in DataLoader(range({rows}), 2, collate_fn=collate):
    update(engine, lm_loss(engine(ids), ids))
done()
"""
COLLATE = """\
import torch


def collate(rows):
    return torch.tensor([[{value}] * 4 for row in rows])  # ``` <b>
"""


@pytest.fixture(scope="module")
def project(warm, tmp_path_factory):
    """A git repository with a good run, and then one that fails after an edit."""
    work = tmp_path_factory.mktemp("project")
    shutil.copy(jobs.TESTS / "scenarios" / "toy.py", work)
    (work / ".gitignore").write_text("console.log\n__pycache__\n")
    git = ["git", "-C", work, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for rows, value in ((8, "row"), (10, "9 // (5 - row)")):
        (work / "train.py").write_text(TRAIN.format(rows=rows, token="aB3" * 12))
        (work / "collate.py").write_text(COLLATE.format(value=value))
        for words in (["init"], ["add", "."], ["commit", "-m", "a"]):
            subprocess.run([*git, *words], check=True, capture_output=True)
        warm.start(work / "train.py", work, [], jobs.rank_envs())
        warm.wait()
    return work


@pytest.fixture
def printed(project, monkeypatch, capsys):
    def run(*words):
        main(list(map(str, words)))
        return capsys.readouterr().out

    monkeypatch.chdir(project)
    return run


@pytest.mark.live
def test_the_console_quotes_the_line_until_the_file_changes(project, printed):
    line = "   5 | return torch.tensor([[9 // (5 - row)] * 4 for row in rows])"
    text = printed("explain")
    assert line in text and "zerowatch: run 2 of 2\n" in text
    assert "by the hosts' clocks" not in text and "by the hosts' clocks" in printed("explain", "-v")
    assert "9 //" not in printed("explain", "--json")
    before = (project / "collate.py").read_text()
    (project / "collate.py").write_text(f"# moved\n{before}")
    text = printed("explain")
    (project / "collate.py").write_text(before)
    assert "   5 |" not in text and "collate.py has changed since this run" in text


@pytest.mark.live
def test_compare_names_the_files_the_commit_and_the_data(printed):
    text = printed("compare")
    assert "collate.py changed" in text and "data rows 8 -> 10" in text and "toy.py" not in text
    assert re.search(r"commit [0-9a-f]{12} -> [0-9a-f]{12}", text)
    assert "collate.py changed" in " ".join(printed("explain").split())


@pytest.mark.live
def test_the_brief_has_what_a_fix_takes_and_no_credential(printed):
    text = printed("explain", "--brief")
    headings = ["Findings", "Source", "Tracebacks", "Settings and releases", "What changed", "How to verify a fix"]
    assert re.findall("^## (.*)", text, re.MULTILINE) == headings
    assert "rows [4, 5]" in text and ">   5 |" in text and "collate.py changed" in text and "deepspeed=" in text
    assert "````text" in text and "TOKEN = " in text and "aB3aB3" not in text


@pytest.mark.live
def test_git_sees_no_recording_and_a_bundle_no_origin(project, printed, tmp_path):
    assert subprocess.run(["git", "status", "--porcelain"], capture_output=True, text=True).stdout == ""
    printed("bundle", "-o", tmp_path / "run.zip")
    assert zerowatch.load().config["source"] and not zerowatch.load(tmp_path / "run.zip").config["source"]
    assert "9 //" not in printed("explain", "--brief", tmp_path / "run.zip")
    for suffix, has_source in (("html", True), ("md", False)):
        printed("report", "-o", tmp_path / f"report.{suffix}")
        assert ("9 // (5 - row)" in (tmp_path / f"report.{suffix}").read_text()) == has_source


def test_a_brief_stays_short_and_works_on_a_log(tmp_path, capsys):
    source = renamed("buffer_left_on_meta", tmp_path, {"Tensor on": "a b\n" * 900 + "Tensor on"})
    for path in (source, stored("short_window").with_suffix(".log")):
        assert main(["explain", "--brief", str(path)]) == 1
        text = capsys.readouterr().out
        assert len(text.split()) < MOST_WORDS and "zerowatch rehearse -- " in text
    assert "## Settings" not in text
