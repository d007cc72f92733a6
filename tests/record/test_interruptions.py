"""What the job's own signal handler raises reaches the job, wherever in zerowatch the signal arrives."""

import ast
import ctypes
import functools
import signal
import threading
import time

import pytest

from tests import jobs
from zerowatch._interruptions import tolerating


class Preempted(Exception):
    pass


def plain(number, frame):
    raise TimeoutError


def without_its_arguments(number, frame):
    del number, frame
    raise TimeoutError


def once(*_):
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    raise TimeoutError


class Saver:
    def __call__(self, number, frame, kind=TimeoutError):
        del frame
        self.stop(kind)

    def stop(self, kind):
        raise kind


@pytest.mark.parametrize(
    "handler", [plain, without_its_arguments, once, Saver(), functools.partial(Saver(), kind=OSError)]
)
def test_a_handlers_exception_is_never_tolerated(handler):
    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(OSError), tolerating(OSError):
            signal.raise_signal(signal.SIGUSR1)
        with tolerating(OSError):
            open("/no/such/file").close()
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_nor_is_one_that_another_thread_throws():
    ident = ctypes.c_ulong(threading.get_ident())
    threading.Timer(0.05, ctypes.pythonapi.PyThreadState_SetAsyncExc, (ident, ctypes.py_object(Preempted))).start()
    scope = {"__name__": "zerowatch.probe", "tolerating": tolerating, "time": time}
    with pytest.raises(Preempted):
        exec("with tolerating(Exception):\n for _ in range(500): time.sleep(0.01)", scope)


def test_a_fault_of_the_jobs_code_that_only_zerowatch_called_is_contained():
    class Stream:
        def __len__(self):
            raise Preempted

    with tolerating(Exception):
        len(Stream())
        pytest.fail("it has no length")


def catches_by_class_alone(node):
    if isinstance(node, ast.Attribute):
        return node.attr == "suppress"
    if not isinstance(node, ast.ExceptHandler) or ast.unparse(node.type) == "KeyboardInterrupt":
        return False
    text = ast.unparse(node)
    return not (isinstance(node.body[-1], ast.Raise) or "_interruption(" in text or ".fail(" in text)


def test_nothing_inside_a_job_catches_by_class_alone():
    package = jobs.ROOT / "zerowatch"
    files = [*(package / "_record").rglob("*.py"), package / "_boot.py", package / "_console.py"]
    trees = {file.name: ast.parse(file.read_text()) for file in files}
    nodes = ((name, node) for name, tree in trees.items() for node in ast.walk(tree))
    assert [f"{name}:{node.lineno}" for name, node in nodes if catches_by_class_alone(node)] == []


@pytest.mark.live
@pytest.mark.parametrize("kind", ["own", "TimeoutError"])
def test_a_job_gets_each_of_300_alarms(kind, warm, tmp_path):
    warm.start(jobs.TESTS / "scenarios" / "interrupted.py", tmp_path, [kind], jobs.rank_envs(1, _ZEROWATCH_RAISE=""))
    codes, console = warm.wait(), (tmp_path / "console.log").read_text()
    assert (codes, "LOST 0" in console, "zerowatch:" in console) == ([0], True, False), console[-3000:]
