"""A symptom is what the user saw. One definition serves both logs and recorded exceptions."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from zerowatch._known.advice import Advice, either
from zerowatch._known.releases import Releases, VersionedFix, Versions

# fmt: off
SymptomCode = Literal[
    "absurd-allocation", "active-sub-modules", "already-in-registry", "argument-rejected", "backward-size-zero",
    "batch-config-mismatch", "collective-timeout", "cross-device", "cuda-error", "device-map-rejected",
    "dtype-mismatch", "empty-checkpoint", "empty-deque", "empty-param-group", "fatal-signal", "gather-for-metrics",
    "generate-off-by-one", "grad-reduced-twice", "hook-version-skew", "in-forward-attribute", "inference-tensor",
    "inflight-params", "init-on-partitioned", "load-into-partitioned", "loss-is-nan", "loss-is-zero",
    "loss-scale-overflow", "meta-tensor", "network-error", "no-optimizer",
    "no-sync-incompatible", "not-an-engine", "oom-on-gather",
    "oom-on-load", "op-build-failure", "param-status", "partitioned-weight", "prefetch-bucket-float",
    "rank-disagreement", "recompute-empty-param", "resume-failure", "scheduler-stop", "shared-memory", "sigkill",
    "trace-cache-invalidated", "tracing-error", "upstream-bug", "watchdog-stuck", "weights-missing", "wrong-gpu",
]
# fmt: on
Setting = Literal["peft", "no-launcher", "called-by-accelerate", "quantized-weights", "stage-3"]
IN_FSDP = "fsdp/|fsdp_utils|FullyShardedDataParallel"  # it empties weights too, and its errors look the same
_NOT_LITERAL = re.compile(r"\[(?:\\.|[^\]\\])*\]|\((?:\\.|[^()\\])*\)|\{\d*,\d*\}|\\[dwsSb]|(?<!\\)[.*+]|\\?.\?")


def squeeze(text: str) -> str:
    """Without white space, a line that a terminal wrapped or a paste flattened reads the same as the original."""
    return "".join(text.split())


@functools.cache
def compiled(pattern: str) -> re.Pattern[str]:
    """Patterns are written with their spaces, for people, and matched against squeezed text."""
    return re.compile(pattern.replace(" ", ""))


@dataclass(frozen=True)
class ErrorText:
    """An error and the frames around it, both squeezed."""

    message: str
    context: str

    @classmethod
    def of(cls, message: str, context: str) -> ErrorText:
        return cls(squeeze(message), squeeze(context))

    def shows(self, pattern: str) -> bool:
        return bool(compiled(pattern).search(self.message) or compiled(pattern).search(self.context))


@dataclass(frozen=True)
class Signature:
    """One way in which a symptom shows."""

    text: str  # alternatives go inside parentheses, so that some literal part is always there
    near: str | None = None  # must be in the frames or the message too, to tell it from a look-alike
    unless: str | None = None
    elsewhere: str | None = None  # will do instead of `near`, anywhere in a log, if the paste has lost the frames
    test: Callable[[re.Match[str]], bool] | None = None
    printed: bool = False  # a line of output, and not the message of an exception
    at_an_end: bool = False  # it comes as a job starts or dies, so the middle of a large log is not searched for it

    @property
    def is_assertion(self) -> bool:
        """The source line of an `assert`, which comes before its exception and may be all that tells it apart."""
        return self.text.startswith("assert ")

    @functools.cached_property
    def anchor(self) -> str:
        """The longest text that every match contains."""
        pieces = _NOT_LITERAL.sub(
            "\0", self.text.replace(" ", "").replace(r"\(", "\1").replace(r"\)", "\2").replace(r"\[", "\3")
        )
        return max(pieces.replace("\\", "").translate({1: "(", 2: ")", 3: "["}).split("\0"), key=len)

    def find(self, text: str) -> list[re.Match[str]]:
        if self.anchor not in text:
            return []
        return [match for match in compiled(self.text).finditer(text) if self.test is None or self.test(match)]

    def fits(self, error_text: ErrorText) -> bool:
        return (self.near is None or error_text.shows(self.near)) and not self.is_ruled_out(error_text)

    def is_ruled_out(self, error_text: ErrorText) -> bool:
        return self.unless is not None and error_text.shows(self.unless)


@dataclass(frozen=True)
class KnownCause:
    """A known cause of a symptom."""

    text: str
    fix: str | VersionedFix | None  # None if a later release is the only one
    cause: str | None = None  # its code, if a recording can prove it
    hint: str | None = None  # makes it likely, if in the frames, the message, or the clues decoded from the log
    against: str | None = None
    only_if: str | None = None  # without this in sight it is not offered
    needs: Setting | None = None  # a recording that shows otherwise rules it out
    releases: Releases = field(default_factory=Releases)

    def advice(self, versions: Versions) -> str:
        upgrades = [
            release.upgrade(versions) or Advice(f"use {release.library} {release.version} or later", release.change)
            for release in self.releases.fixed_in
            if not release.is_reached_by(versions)
        ]
        return either(upgrades, self.fix.text_for(versions) if isinstance(self.fix, VersionedFix) else self.fix)


@dataclass(frozen=True)
class Symptom:
    code: SymptomCode
    headline: str  # the text that people search for
    summary: str
    meaning: str
    signatures: tuple[Signature, ...]
    known_causes: tuple[KnownCause, ...]  # the most often reported first
    wont_help: tuple[str, ...] = ()
