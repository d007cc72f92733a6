import time

from zerowatch._cli import progress


def test_only_long_work_shows_progress(monkeypatch, capsys):
    assert list(progress.with_progress(range(3), "reading")) == [0, 1, 2]
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0.2)
    for _ in progress.with_progress(range(3), "reading"):
        time.sleep(0.25)
    assert capsys.readouterr().err == "zerowatch: reading: 1 of 3\n"
