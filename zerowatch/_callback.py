"""The way in for a transformers or TRL trainer."""

from zerowatch._record.session import lifecycle

try:
    from transformers import TrainerCallback
except ImportError as error:
    raise ImportError("ZeroWatchCallback needs transformers. In any other loop, call zerowatch.install().") from error


class ZeroWatchCallback(TrainerCallback):  # type: ignore[misc]
    """Starts recording when it is built. Pass it to any trainer: `callbacks=[ZeroWatchCallback()]`."""

    def __init__(self) -> None:
        # The trainer's events reach the probes directly, so every way in records the same facts, once.
        lifecycle.install()
