"""Where the line at fault is a library's: whose it is, which setting led there, and what to try next."""

from __future__ import annotations

import itertools
import os

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.candidates import rank_candidates
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import some
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format.parts import Frame
from zerowatch._known.advice import Advice, Change, either, joined
from zerowatch._known.releases import Versions
from zerowatch._known.symptoms import SYMPTOMS

_NAMES = {"llamafactory": "LLaMA-Factory", "swift": "ms-swift", "trl": "TRL", "deepspeed": "DeepSpeed"}
_DISTRIBUTIONS = {"swift": "ms-swift"}


def library_name(package: str) -> str:
    return _NAMES.get(package, package)


def with_release(package: str, versions: Versions) -> str:
    return f"{library_name(package)} {versions.get(package, '')}".rstrip()


def try_another_release(package: str, versions: Versions) -> Advice:
    installed = versions.get(package)
    text = f"upgrade {library_name(package)}"
    if installed:
        text += f" (this is {installed}), or go back to the release on which the job last ran"
    return Advice(
        text, Change("release", _DISTRIBUTIONS.get(package, package), f"!={installed}" if installed else None)
    )


def settings_behind(failure: Failure, package: str) -> list[str]:
    """Those that the library tested, or read, on its way to the error."""
    below_the_user = itertools.takewhile(lambda frame: frame.package, reversed(failure.frames))
    frames = (frame for frame in below_the_user if frame.package == package and frame.settings)
    return next((frame.settings[:2] for frame in frames), [])


def describe_line(failure: Failure, frame: Frame) -> list[str]:
    package = frame.package or ""
    place = f"{frame.name} ({os.path.basename(frame.file)}:{frame.line})"
    lines = [f"The failing line is in {with_release(package, failure.process.versions)}, not in your code: {place}."]
    if settings := settings_behind(failure, package):
        lines.append(f"{library_name(package)} came to it by the setting {some(settings)}.")
    return lines


def add_known_bug(failure: Failure, finding: Finding) -> None:
    """The error's text can pick out a release that is known for it."""
    if failure.symptom not in ("upstream-bug", "hook-version-skew"):
        return
    for bug in rank_candidates(SYMPTOMS[failure.symptom], failure.error_text, failure.process.versions)[:1]:
        finding.evidence.append(f"This is a known bug: {bug['summary']}.")
        finding.fix = either(bug["fix"], finding.fix or None)


def add_setting(finding: Finding, cause: Cause | None) -> None:
    """For a job that is only a configuration."""
    site = next((site for site in finding.sites if site.framework), None)
    if site is None or site.framework is None:
        return
    name = library_name(site.framework)
    if cause and (setting := cause.settings.get(site.framework)):
        finding.fix = joined(". ", [finding.fix, Advice(f"In {name}'s configuration, that is {setting}")])
    elif site.settings:
        noun = "setting" if len(site.settings) == 1 else "settings"
        finding.evidence.append(f"{name} came to that line by its {noun} {some(site.settings, 6)}.")
