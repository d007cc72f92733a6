"""A flight recorder for DeepSpeed ZeRO-3 jobs that explains why they failed.

The names in `__all__` are the whole Python interface. Every module with a leading underscore is private.
"""

# With ZEROWATCH set this file runs in every Python process, so it imports nothing, not even `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from zerowatch._callback import ZeroWatchCallback
del TYPE_CHECKING

__version__ = "0.1.0"
__all__ = ["ZeroWatchCallback", "install"]


def install() -> None:
    """Start recording this process. Call it on every rank; further calls do nothing."""
    from zerowatch import _session

    _session.install()


def __getattr__(name: str) -> object:
    if name == "ZeroWatchCallback":
        from zerowatch._callback import ZeroWatchCallback

        return ZeroWatchCallback
    raise AttributeError(f"module 'zerowatch' has no attribute {name!r}")
