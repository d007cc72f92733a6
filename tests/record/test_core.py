"""The compiled path and its twin in Python write the same records."""

import gc
import mmap
import os
import pickle
import signal
import subprocess
import sys
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import jobs
from tests.written import all_codes
from zerowatch._format import layout, notes, tables
from zerowatch._read.run import find_runs
from zerowatch._record.core import twin

compiled = pytest.importorskip("zerowatch._record.core.compiled", reason="it was installed without a compiler")
SLOTS = 16
CODES = st.integers(1, (1 << 64) - 1)
WATCHED = """\
import runpy, sys, zerowatch
sys.path.insert(0, {folder!r})
zerowatch.install()
runpy.run_path({script!r}, run_name="__main__")
"""


def written(core, steps, longest):
    """None among the steps ends a piece."""
    memory, pieces, began = mmap.mmap(-1, SLOTS * layout.EVENT.size), [], time.time_ns()
    ring = core.Ring(memory, longest, lambda: pieces.append(ring.take()))
    for code in steps:
        pieces.append(ring.take()) if code is None else ring.emit(code)
    slots = [slot for slot in layout.EVENT.iter_unpack(memory[:]) if any(slot)]
    assert all(
        began <= moment <= time.time_ns() and number ^ moment ^ code == check for number, moment, code, check in slots
    )
    keys = [key for _, _, key in pieces]
    alike = [keys.index(key) for key in keys]
    return [slot[::2] for slot in slots], [piece[:2] for piece in pieces], alike, ring.count, ring.taken


@given(steps=st.lists(st.none() | st.sampled_from([1, 2]) | CODES, max_size=60), longest=st.integers(1, 9))
def test_both_rings_hold_the_same_events_and_pieces(steps, longest):
    assert written(compiled, steps, longest) == written(twin, steps, longest)


def test_both_tracers_have_the_same_fields():
    ours, theirs = compiled.Tracer(), twin.Tracer()
    fields = [name for name in dir(theirs) if not name.startswith("_") and not callable(getattr(theirs, name))]
    assert {name: getattr(ours, name) for name in fields} == {name: getattr(theirs, name) for name in fields}


def test_a_ring_keeps_its_memory_open_and_refuses_what_it_cannot_hold():
    memory = mmap.mmap(-1, SLOTS * layout.EVENT.size)
    ring = compiled.Ring(memory, 100, print)
    with pytest.raises(BufferError):
        memory.close()
    for code, error in ((-1, OverflowError), (1 << 64, OverflowError), ("1", TypeError)):
        with pytest.raises(error):
            ring.emit(code)
    with pytest.raises(ValueError, match="power of two"):
        compiled.Ring(mmap.mmap(-1, 3 * layout.EVENT.size), 100, print)
    assert ring.count == 0


@pytest.mark.parametrize("kind", ["enter", "leave", "fetch", "collective", "wait"])
@pytest.mark.parametrize("table", [None, 7, {}, {1: "text"}])
def test_a_shortcut_hands_whatever_it_does_not_know_to_its_twin_and_leaks_nothing(kind, table):
    shortcut = compiled.Shortcut(kind, lambda *args, **kwargs: (args, kwargs), pytest.fail, is_forward=True)
    tracer = shortcut.tracer = compiled.Tracer()
    tracer.ring = tracer.modules = tracer.roots = tracer.lanes = tracer.calls = table
    value = object()
    references = sys.getrefcount(value), sys.getrefcount(tracer)
    for args in ((), (value,), (value, value), (value, [value], value)):
        assert shortcut(*args) == (args, {})
        assert shortcut(*args, name=1) == (args, {"name": 1})
    del args
    gc.collect()
    assert (sys.getrefcount(value), sys.getrefcount(tracer)) == references


class Group:
    pass


class Whole:
    dtype = "float32"

    def numel(self):
        return 4


def collective_shortcut(group):
    settings = {"owner": Group, "tensor": Whole, "operation": "all_gather"}
    shortcut = compiled.Shortcut("collective", lambda *_: "twin", pytest.fail, **settings)
    tracer = shortcut.tracer = compiled.Tracer()
    tracer.lanes, tracer.calls = {id(group): (None, "lane")}, {}
    tracer.fetching_thread = threading.get_ident()
    return shortcut, tracer


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="from 3.12, an allocation collects no garbage")
def test_what_was_fetched_is_held_while_garbage_is_collected():
    group, whole, counts = Group(), Whole(), set()
    shortcut, tracer = collective_shortcut(group)
    tracer.fetched = tuple(range(3))
    alone, thresholds = sys.getrefcount(tracer.fetched), gc.get_threshold()

    def count_references(*_):
        counts.add(sys.getrefcount(tracer.fetched) - alone)

    hoard = []
    gc.callbacks.append(count_references)
    try:
        for padding in range(15):  # so that one of the collections falls on the key
            hoard += [(number,) * 6 for number in range(3000)]  # or the key would come from a free list
            gc.collect(0)
            gc.set_threshold(10, 10**6)
            for _ in range(padding):
                hoard.append(set())
            hoard.append(shortcut(group, whole))
            gc.set_threshold(*thresholds)
    finally:
        gc.callbacks.remove(count_references)
    assert 1 in counts


def test_a_shortcut_passes_on_what_a_signal_handler_raises(monkeypatch):
    def stop(*_):
        raise TimeoutError

    group = Group()
    shortcut, _ = collective_shortcut(group)
    monkeypatch.setattr(Whole, "numel", lambda _: 1 / 0)
    assert shortcut(group, Whole()) == "twin"
    monkeypatch.setattr(Whole, "numel", lambda _: signal.raise_signal(signal.SIGUSR1))
    previous = signal.signal(signal.SIGUSR1, stop)
    try:
        with pytest.raises(TimeoutError):
            shortcut(group, Whole())
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_a_shortcut_is_bound_and_pickled_like_a_function():
    assert Owner().method(3)[1:] == (3,)
    assert pickle.loads(pickle.dumps(Owner.method)) is Owner.method


class Owner:
    method = compiled.Shortcut("leave", lambda *args: args, print)
    method.__module__, method.__qualname__ = __name__, "Owner.method"


def records(process):
    rows = {kind: process.rows(kind) for kind in (tables.Call, tables.Phase, tables.Site, tables.Pattern)}
    chapters = [(note.events, note.step, note.outline, note.lanes) for note in process.notes(notes.Chapter)]
    return all_codes(process), rows, chapters


@pytest.mark.live
@pytest.mark.parametrize(
    "script",
    [
        "frozen_recompute.py",
        *(
            pytest.param(script, marks=pytest.mark.slow)
            for script in ("healthy_grpo.py", "two_engines_deque.py", "trace_thrash.py", "gather_in_forward.py")
        ),
    ],
)
def test_a_job_leaves_the_same_records_on_both_paths(script, warm, tmp_path):
    scenario, runs = jobs.TESTS / "scenarios" / script, []
    (tmp_path / "job.py").write_text(WATCHED.format(folder=str(scenario.parent), script=str(scenario)))
    for value in (1, 0):
        work = tmp_path / str(value)
        warm.start(tmp_path / "job.py", work, ["--fixed"], jobs.rank_envs(ZEROWATCH_COMPILED=value))
        assert warm.wait() == [0, 0], (work / "console.log").read_text()[-3000:]
        runs += find_runs([work / "zerowatch-runs"])
    assert [run.first.header.compiled for run in runs] == [True, False]
    for ours, theirs in zip(*(run.processes for run in runs), strict=True):
        assert {code & layout.KIND_MASK for code in all_codes(ours)} >= {layout.BACKWARD, layout.COLLECTIVE}
        assert records(ours) == records(theirs)


@pytest.mark.long
@pytest.mark.live
def test_under_address_sanitizer(tmp_path):
    """This file's quick tests, with their live job, on a build of its own."""
    runtimes = [
        subprocess.check_output(["cc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")  # torch throws exceptions, and the first must find the second
    ]
    if not os.path.isabs(runtimes[0]):
        pytest.skip("the compiler has no AddressSanitizer")
    flags = "-g -fsanitize=address,undefined -fno-sanitize-recover=all"
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path / "built", jobs.ROOT]
    subprocess.run(install, env={**os.environ, "CFLAGS": flags}, check=True)
    env = {
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0:alloc_dealloc_mismatch=0",  # CPython and torch have their own
        "PYTHONMALLOC": "malloc",
        "PYTHONPATH": f"{tmp_path / 'built'}{os.pathsep}{jobs.ROOT}",
    }
    options = {"env": {**os.environ, **env}, "cwd": tmp_path, "capture_output": True, "text": True}
    where = subprocess.run([sys.executable, "-c", f"import {compiled.__name__} as c; print(c.__file__)"], **options)
    with open(where.stdout.strip(), "rb") as library:
        assert b"__asan_report" in library.read()
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", "-o", "pythonpath=", __file__], **options)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout[-3000:] + done.stderr[-3000:]
