"""Ranks a symptom's known causes by what is in sight. This never proves one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from zerowatch._diagnose.wording import either, is_before, upgrade
from zerowatch._symptoms import Lead, Sighting, Symptom


@dataclass
class Ranked:
    lead: Lead
    is_hinted: bool
    fix: str

    def as_json(self) -> dict[str, str | None]:
        confidence = "likely" if self.is_hinted else "possible"
        return {"cause": self.lead.cause, "confidence": confidence, "summary": self.lead.text, "fix": self.fix}


def _is_ruled_out(lead: Lead, sighting: Sighting, versions: Mapping[str, str]) -> bool:
    is_fixed = any(
        name in versions and not is_before(versions, name, release) for name, release in lead.fixed_in.items()
    )
    is_too_old = any(is_before(versions, name, release) for name, release in lead.since.items())
    return is_fixed or is_too_old or bool(lead.against and sighting.shows(lead.against))


def _fix(lead: Lead, versions: Mapping[str, str]) -> str:
    upgrades = [
        next(iter(upgrade(versions, name, release)), f"use {name} {release} or later")
        for name, release in lead.fixed_in.items()
    ]
    is_said_already = upgrades and lead.fix == "upgrade DeepSpeed"
    return either(upgrades if is_said_already else [*upgrades, lead.fix])


def rank_leads(symptom: Symptom, sighting: Sighting, versions: Mapping[str, str]) -> list[Ranked]:
    """Those that the versions or the frames rule out are left out."""
    standing = [lead for lead in symptom.leads if not _is_ruled_out(lead, sighting, versions)]
    ranked = [Ranked(lead, bool(lead.hint and sighting.shows(lead.hint)), _fix(lead, versions)) for lead in standing]
    return sorted(ranked, key=lambda entry: not entry.is_hinted)


def best_fix(ranked: list[Ranked]) -> str:
    if not ranked:
        return "none of the known causes fits these versions and frames"
    first = ranked[0]
    return first.fix if first.is_hinted or len(ranked) == 1 else f"if it is the first of those causes, {first.fix}"
