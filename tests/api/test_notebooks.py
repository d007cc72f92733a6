"""The notebooks run, their stored outputs are true, and `zerowatch notebook` writes the general one."""

import re
import shutil
import sys

import nbformat
import pytest

from notebooks.refresh import GENERAL, HERE, execute, general, is_picture
from tests.expectations import stored
from tests.written import recorder_in
from zerowatch._cli import main

NOTEBOOKS = sorted(HERE.glob("*.ipynb"))


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def sources(notebook):
    return [cell.source for cell in notebook.cells]


def words(notebook):
    """Of the text outputs, less what varies with the version of pandas."""
    texts = (out.get("text") or out["data"]["text/plain"] for out in outputs(notebook) if not is_picture(out))
    return [set(re.findall(r"\w+", text)) - {"NaN", "None"} for text in texts]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
@pytest.mark.long
def test_a_notebook_runs_and_gives_its_stored_outputs(path):
    ran = execute(nbformat.read(path, 4))
    assert any(map(is_picture, outputs(ran)))
    assert words(ran) == words(nbformat.read(path, 4)), "run `python notebooks/refresh.py`, and reread the prose"


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_stored_notebook_is_small_and_names_no_machine(path):
    nbformat.validate(nbformat.read(path, 4))
    assert path.stat().st_size < 50_000
    assert re.findall(r"/(?:home|root|tmp|work|Users)/", path.read_text()) == []


def test_the_general_notebook_has_one_source():
    assert sources(nbformat.read(GENERAL, 4)) == sources(general()), "run `python notebooks/refresh.py`"


@pytest.mark.parametrize("name", ["fell_back_to_ddp", "buffer_left_on_meta", None])
@pytest.mark.long
def test_the_written_notebook_runs_on_other_recordings(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = tmp_path / 'it\'s a "run"'
    shutil.copy(stored(name), source) if name else recorder_in(source)
    (tmp_path / "elsewhere").mkdir()
    with monkeypatch.context() as without:
        without.setitem(sys.modules, "nbformat", None)
        assert main(["notebook", source.name, "-o", "elsewhere/mine.ipynb"]) == 0
    notebook = nbformat.read("elsewhere/mine.ipynb", 4)
    nbformat.validate(notebook)
    assert [out for out in outputs(execute(notebook, tmp_path / "elsewhere")) if out.get("name") == "stderr"] == []


def test_it_stays_on_the_chosen_run_and_moves_with_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ZEROWATCH_DIR", raising=False)
    for number in range(2):
        recorder_in(tmp_path / "zerowatch-runs", run=f"job{number}", launch=f"launch{number}", pid=100 + number)
    assert main(["notebook"]) == 0
    opening = nbformat.read("post-mortem.ipynb", 4).cells[1].source
    assert 'zerowatch.load("zerowatch-runs", run=' in opening
    recorder_in(tmp_path / "zerowatch-runs", run="job2", launch="launch2", pid=102)
    shutil.rmtree(tmp_path / "zerowatch-runs" / "launch0")
    exec(opening, names := {})
    assert names["run"].name == "launch1"


def test_it_never_overwrites(tmp_path, capsys):
    (target := tmp_path / "mine.ipynb").write_text("my work")
    assert main(["notebook", str(stored("short_window")), "-o", str(target)]) == 2
    assert target.read_text() == "my work" and "name another file with -o" in capsys.readouterr().err


@pytest.mark.parametrize(("source", "target"), [("missing", "mine.ipynb"), (stored("short_window"), "mine.py")])
def test_bad_arguments_write_nothing(source, target, tmp_path):
    assert main(["notebook", str(tmp_path / source), "-o", str(tmp_path / target)]) == 2
    assert list(tmp_path.iterdir()) == []
