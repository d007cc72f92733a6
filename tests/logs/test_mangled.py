"""The scenarios' real output gives the same diagnosis however it is mangled, and no other one when it is cut."""

import functools
import os
import random
import re

import pytest

from tests.catalogue import ANY_SYMPTOM, SCENARIOS, sampled
from tests.logs.mangling import LOSE_TAGS, MANGLINGS, STAGES, flattened, interleaved_within_lines, untagged
from tests.logs.reading import RECORDINGS, diagnose

ROUNDS = int(os.environ.get("MANGLING_ROUNDS", "1"))  # more, for a longer hunt
ONLY_IN_THE_LOG = {
    "labels_all_masked": "loss-is-zero",
    "sft_masked": "loss-is-zero",
    "pretrained_stays_random": "weights-missing",
}


@functools.cache
def forms(name):
    """The log without zerowatch's own words, and with them."""
    text = (RECORDINGS / f"{name}.log").read_text()
    return re.sub(r"^zerowatch: .*\n(?:(?:  .*)?\n)*", "", text, flags=re.MULTILINE), text


# A job that was stopped while it hung may have printed nothing of its own.
LOGS = sorted(path.stem for path in RECORDINGS.glob("*.log") if forms(path.stem)[0].strip())
every_log = pytest.mark.parametrize("name", LOGS)
some_logs = pytest.mark.parametrize("name", sampled(LOGS))


def gist(log):
    diagnosis = diagnose(log)
    first = next(iter(diagnosis.findings), None)
    return {
        "outcome": diagnosis.outcome,
        "symptoms": [finding.symptom for finding in diagnosis.findings if finding.symptom],
        "summary": first and first.summary,
        "cause": first and first.cause,
        "ranks": first.ranks if first else [],
    }


def check(name, manglings, rng):
    bare, whole = forms(name)
    text = rng.choice([bare, whole])
    for mangle in manglings:
        text = mangle(text, rng)
    expected, found = gist(bare), gist(text)
    if set(manglings) & set(LOSE_TAGS) and set(found["ranks"]) <= set(expected["ranks"]):
        found["ranks"] = expected["ranks"]
    if flattened in manglings and set(manglings) & {untagged, interleaved_within_lines}:
        # With neither tags nor line ends to go by, it may say less. It must not say anything else.
        assert found["outcome"] == expected["outcome"]
        assert found["cause"] in (None, expected["cause"])
        assert set(found["symptoms"]) <= set(expected["symptoms"])
        return
    assert found == expected, [mangle.__name__ for mangle in manglings]


@every_log
def test_the_clean_log_shows_the_scenarios_symptom(name):
    bare, _ = forms(name)
    scenario, diagnosis = SCENARIOS[name], diagnose(bare)
    if scenario.symptom != ANY_SYMPTOM and scenario.outcome != "stalled":
        # A job whose ranks diverge silently still prints that its trace was dropped.
        printed = ["trace-cache-invalidated"] * (scenario.outcome == "completed" and "Invalidate trace cache" in bare)
        printed = [ONLY_IN_THE_LOG[name]] if name in ONLY_IN_THE_LOG else printed
        assert gist(bare)["symptoms"][:1] == ([scenario.symptom] if scenario.symptom else printed)
    if scenario.is_healthy or scenario.outcome == "completed":
        assert not diagnosis.has_error
    assert all(finding.confidence != "established" for finding in diagnosis.findings)


@every_log
def test_zerowatchs_own_explanation_is_ignored(name):
    bare, whole = forms(name)
    with_it, without = diagnose(whole), diagnose(bare)
    assert (with_it.outcome, with_it.findings) == (without.outcome, without.findings)


@some_logs
def test_each_mangling_alone(name):
    for round_ in range(ROUNDS):
        for mangle in MANGLINGS:
            check(name, [mangle], random.Random(f"{name} {mangle.__name__} {round_}"))


def combination(rng):
    return [rng.choice(stage) for stage in STAGES if rng.random() < 0.5]


@every_log
def test_manglings_combined(name):
    for round_ in range(4 * ROUNDS):
        rng = random.Random(f"{name} {round_}")
        check(name, combination(rng), rng)


def cut(text, rng):
    start, end = sorted(rng.randrange(len(text) + 1) for _ in range(2))
    return "pasted from the training:\n" + rng.choice([text[start:], text[:end], text[start:end]])


@every_log
def test_a_cut_paste_says_the_same_or_less(name):
    bare, whole = forms(name)
    expected = gist(bare)
    for round_ in range(6 * ROUNDS):
        rng = random.Random(f"{name} {round_}")
        found = gist(cut(rng.choice([bare, whole]), rng))
        if found["symptoms"] == ["trace-cache-invalidated"]:  # beside a real failure it is not worth a finding
            assert "Invalidate trace cache" in bare
            continue
        assert set(found["symptoms"]) <= set(expected["symptoms"]), round_
        if found["symptoms"]:
            assert found["cause"] in (None, expected["cause"]), round_
            assert set(found["ranks"]) <= set(expected["ranks"]), round_
