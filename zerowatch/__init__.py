"""A flight recorder for DeepSpeed ZeRO-3 jobs that explains why they failed.

The names in `__all__` are the whole Python interface. Every module with a leading underscore is private.
"""

# With ZEROWATCH set this file runs in every Python process, so it imports nothing, not even `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from os import PathLike

    from zerowatch._api.run import Run
    from zerowatch._callback import ZeroWatchCallback
del TYPE_CHECKING

__all__ = ["ZeroWatchCallback", "install", "load"]


def install() -> None:
    """Start recording this process. Call it on every rank; further calls do nothing."""
    from zerowatch._record.session import lifecycle

    lifecycle.install()


def load(*paths: "str | PathLike[str]", run: int | str | None = None) -> "Run":
    """Open a recording: a folder, several hosts' folders, or a bundle. This needs no torch.

    The default is `$ZEROWATCH_DIR`, or `./zerowatch-runs`. Of several runs it takes the one that was at work last, or
    `run`: a name, or a number counting from 1. It raises ValueError if there is no recording that it can read.
    """
    from zerowatch._api.run import Run
    from zerowatch._read.run import find_runs
    from zerowatch._read.selection import select_run
    from zerowatch._settings import recordings_folder

    return Run(*select_run(find_runs(paths or [recordings_folder()]), run))


def __getattr__(name: str) -> object:
    if name == "ZeroWatchCallback":
        from zerowatch._callback import ZeroWatchCallback

        return ZeroWatchCallback
    if name == "__version__":
        from zerowatch._version import VERSION

        return VERSION
    raise AttributeError(f"module 'zerowatch' has no attribute {name!r}")
