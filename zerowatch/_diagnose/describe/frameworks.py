"""For a job that is only a configuration: the framework's setting behind a finding."""

from __future__ import annotations

from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import some
from zerowatch._known.causes import all_causes

_NAMES = {"llamafactory": "LLaMA-Factory", "swift": "ms-swift", "trl": "TRL"}


def add_setting(finding: Finding) -> None:
    site = next((site for site in finding.sites if site.framework), None)
    if site is None or site.framework is None:
        return
    name = _NAMES.get(site.framework, site.framework)
    cause = all_causes().get(finding.cause or "")
    if cause and (setting := cause.settings.get(site.framework)):
        finding.fix += f". In {name}'s configuration, that is {setting}"
    elif site.settings:
        noun = "setting" if len(site.settings) == 1 else "settings"
        finding.evidence.append(f"{name} came to that line by its {noun} {some(site.settings, 6)}.")
