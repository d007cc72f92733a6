"""Whatever a job does with faulthandler and its signals, it ends as it would without zerowatch."""

import subprocess
import sys

import pytest

START = """\
import ctypes, faulthandler, signal, sys, zerowatch
from faulthandler import register, unregister
kill = signal.raise_signal
def handle(number): signal.signal(number, lambda *_: sys.exit(0))
def ignore_in_c(number): ctypes.CDLL(None).signal(number, 1)
"""
JOBS = {
    "a dump that is switched on and off": "{watch}; handle(15); register(15); unregister(15); kill(15)",
    "an unregister alone": "{watch}; handle(15); faulthandler.unregister(15); kill(15)",
    "a dump over its own handler": "{watch}; handle(15); faulthandler.register(15, chain=True); kill(15)",
    "a dump from before": "faulthandler.register(15); {watch}; kill(15)",
    "a handler from C": "{watch}; ignore_in_c(15); faulthandler.register(15); faulthandler.unregister(15); kill(15)",
    "fatal dumps on and off": "{watch}; handle(6); faulthandler.enable(); faulthandler.disable(); kill(6)",
    "no handler": "{watch}; kill(15)",
}


@pytest.mark.parametrize("name", JOBS)
def test_it_ends_alike(name, tmp_path):
    endings = []
    for watch in ("pass", "zerowatch.install()"):
        command = [sys.executable, "-c", START + JOBS[name].format(watch=watch)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        endings.append((done.returncode, "most recent call first" in done.stderr))
    assert endings[0] == endings[1]
    assert endings[0][0] == (-15 if name == "no handler" else 0)
    assert any(path.stat().st_size for path in tmp_path.rglob("sigterm.txt")) == (name == "no handler")
