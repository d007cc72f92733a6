"""The stacks of the job's threads, and which of them are at work beside the main one."""

from __future__ import annotations

import re
import sys
import threading
from types import FrameType

from zerowatch._format.parts import ThreadStack
from zerowatch._record.tracking.sites import describe_frame, library_of, outward

_MOST_THREADS = 24
_MOST_FRAMES = 80
# Their threads wake up now and then for as long as a process lives, and issue no collective. Any other thread might.
_SERVICES = re.compile(
    r"(tqdm|wandb|tensorboardX?|mlflow|comet_ml|clearml|swanlab|trackio|sentry_sdk|ipykernel|IPython|zmq|debugpy|ray"
    r"|torch\._inductor|torch\.utils\.data|torch\.distributed\.elastic|multiprocessing\.resource_sharer|logging"
    r"|zerowatch)(\.|$)"
)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _waits_for_another_thread(frame: FrameType) -> bool:
    """With no timeout, so that it goes on only if that one does."""
    if _module(frame) == "threading" and frame.f_code.co_name in ("wait", "join", "_wait_for_tstate_lock"):
        return frame.f_locals.get("timeout") in (None, -1)
    return _module(frame) == "concurrent.futures.thread" and frame.f_code.co_name == "_worker"


def _is_at_work(innermost: FrameType) -> bool:
    if _waits_for_another_thread(innermost):
        return False
    frames = list(outward(innermost))
    if any(library_of(frame) is None for frame in frames):
        return True
    return not any(_SERVICES.match(_module(frame)) for frame in frames)


def _other_frames() -> dict[int, FrameType]:
    """The innermost of each of the job's threads, the main one aside."""
    frames = sys._current_frames()
    own = [thread.ident for thread in threading.enumerate() if thread.name.startswith("zerowatch")]
    # A cycle through the running frame would keep the job's frames alive.
    for ident in (threading.get_ident(), threading.main_thread().ident, *own):
        frames.pop(ident or 0, None)
    return frames


def main_frames() -> list[FrameType]:
    return list(outward(sys._current_frames().get(threading.main_thread().ident or 0)))


def threads_at_work() -> list[int]:
    return [ident for ident, frame in _other_frames().items() if _is_at_work(frame)]


def _describe(name: str, frames: list[FrameType], is_at_work: bool) -> ThreadStack:
    described = (describe_frame(frame, frame.f_lineno) for frame in frames)
    kept = [frame for frame in described if frame.package != "zerowatch"]
    return ThreadStack(name=name, frames=kept[:_MOST_FRAMES], is_at_work=is_at_work)


def all_stacks() -> list[ThreadStack]:
    """The main thread first, then those at work, and each from its innermost frame out."""
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    others = []
    for ident, frame in _other_frames().items():
        others.append(_describe(names.get(ident, "native"), list(outward(frame)), _is_at_work(frame)))
    others.sort(key=lambda stack: not stack.is_at_work)
    return [_describe(threading.main_thread().name, main_frames(), False), *others][:_MOST_THREADS]
