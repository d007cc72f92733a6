"""The start-up hook. It runs in every Python process while ZEROWATCH is set, so it only waits for torch."""

import os
import sys

from zerowatch._imports import when_imported

_LAUNCHER_PROGRAMS = ("torchrun", "deepspeed", "ds", "accelerate-launch")
_LAUNCHER_MODULES = (
    "torch.distributed.run",
    "torch.distributed.launch",
    "deepspeed.launcher.runner",
    "deepspeed.launcher.launch",
    "accelerate.commands.launch",
)
_started = False


def start() -> None:
    global _started
    if _started:  # Python can run a .pth file twice
        return
    _started = True
    if "_ZEROWATCH_REHEARSAL" in os.environ:  # its ranks are forked, and begin to record by themselves
        __import__("zerowatch._overrides.launchers")
        return
    if _is_launcher(sys.orig_argv[1:]):
        _enter("become_launcher")
        return
    when_imported("torch", lambda _: _enter("on_torch_import"))
    if "LOCAL_RANK" in os.environ:
        _catch_early_failure()


def _is_launcher(arguments: list[str]) -> bool:
    words = [word for word in arguments if word == "-m" or not word.startswith("-")] + ["", ""]
    if words[0] == "-m":
        return words[1] in _LAUNCHER_MODULES
    program = os.path.basename(words[0])
    return program in _LAUNCHER_PROGRAMS or (program, words[1]) == ("accelerate", "launch")


def _catch_early_failure() -> None:
    """A worker can fail before it imports torch."""
    previous = sys.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, traceback: object) -> None:
        _enter("on_early_failure", error)
        previous(kind, error, traceback)  # type: ignore[arg-type]

    sys.excepthook = excepthook


def _enter(action: str, *arguments: object) -> None:
    try:
        from zerowatch._record.session import lifecycle

        getattr(lifecycle, action)(*arguments)
    except Exception as error:
        from zerowatch._interruptions import is_interruption

        if is_interruption(error) or os.environ.get("_ZEROWATCH_RAISE"):
            raise
        print(f"zerowatch: could not start ({error!r}); the job goes on unrecorded", file=sys.stderr)
