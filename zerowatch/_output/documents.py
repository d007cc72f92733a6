"""The commands' JSON, beside a diagnosis. docs/schema.json is made from these types."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, TypedDict

from zerowatch._diagnose.findings.finding import SCHEMA, Outcome
from zerowatch._known.advice import Change

VERDICT_FILE = "verdict.json"  # in the folder of a rehearsal or a search


class RankStatus(TypedDict):
    rank: int
    host: str | None
    state: str
    step: int | None
    phase: str | None
    module: str | None
    last_collective: str | None
    idle_seconds: float | None
    host_bytes: int | None


class Status(TypedDict):
    run: str
    ranks: list[RankStatus]
    waiting: str | None


class RunRow(TypedDict):
    number: int
    started: float
    name: str
    program: str
    ranks: int
    step: int | None
    last_loss: float | None
    outcome: Outcome
    finding: str | None


class Runs(TypedDict):
    runs: list[RunRow]


class SettingChange(TypedDict):
    section: str
    setting: str
    here: Any
    there: Any


class CurveParting(TypedDict):
    curve: str
    step: int
    rank: int
    here: float | None
    there: float | None


class Comparison(TypedDict):
    run: str
    other: str
    changes: list[SettingChange]
    curves: list[CurveParting]
    remarks: list[str]


class TraceDifference(TypedDict):
    position: int
    after: str | None
    only_here: list[str]
    only_there: list[str]


class Diff(TypedDict):
    rank: int
    step: int
    other_rank: int
    other_step: int
    differences: list[TraceDifference]


class RankProfile(TypedDict):
    rank: int
    median_step_seconds: float | None
    tokens_per_second: float | None
    labels_per_second: float | None
    shares: dict[str, float]
    memory: dict[str, dict[str, int]]


class Profile(TypedDict):
    run: str
    ranks: list[RankProfile]
    advice: list[str]


class Rule(TypedDict):
    code: str
    kind: str
    title: str
    text: str | None


class Rules(TypedDict):
    rules: list[Rule]


class RehearsalSummary(TypedDict):
    limit: str | None
    replaced: list[str]


class CureJson(TypedDict):
    change: Change
    edit: str
    diff: str
    remark: str
    cost: str


class SearchSummary(TypedDict):
    failure: str
    runs: int
    failures: int
    trials: int
    cures: list[CureJson]
    no_help: list[str]
    evidence: list[str]
    not_tried: list[str]
    cut_short: str | None


def as_text(document: Mapping[str, Any], indent: int | None = 2) -> str:
    """JSON has no NaN or infinity, so each becomes null."""
    plain = json.loads(json.dumps({"schema": SCHEMA, **document}), parse_constant=lambda _: None)
    return json.dumps(plain, indent=indent)
