"""What is said when no cause is found, and what must never be."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import jobs
from tests.editing import diagnose, rewrite, unpack
from tests.expectations import stored
from zerowatch._diagnose import roots
from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.shortening import shorten
from zerowatch._diagnose.laws.law import Law

PROSE = st.lists(st.sampled_from(["the", "operation", "could", "not", "continue", "because", "please"]), max_size=90)


@pytest.fixture
def without_rules(monkeypatch):
    bare = {
        code: Cause(code, "", law=cause.law, is_always_seen=cause.is_always_seen)
        for code, cause in roots.all_causes().items()
    }
    monkeypatch.setattr(roots, "all_causes", lambda: bare)


@pytest.mark.live
@pytest.mark.long
def test_each_rank_keeps_its_own_error_and_hears_what_was_unusual(tmp_path):
    job = jobs.run(tmp_path, "own_errors.py", [*jobs.torchrun(), "--monitor-interval=5", "train.py"])
    findings = sorted(jobs.explain(job.recording)["findings"], key=lambda finding: finding["ranks"])
    assert [(f["cause"], f["ranks"], f["error"]) for f in findings] == [
        (None, [0], "KeyError: 'forum'"),
        (None, [1], "KeyError: 'code'"),
    ]
    evidence = " ".join(findings[0]["evidence"])
    assert "had shape [2, 20], and at most [2, 8] in the 3 passes before" in evidence
    assert findings[0]["laws"][Law.SAME_COLLECTIVES.code] == findings[0]["laws"][Law.WHOLE_WEIGHTS.code] == "held"


def test_errors_that_differ_in_a_number_are_both_quoted(tmp_path):
    def change(kind, facts):
        return {**facts, "message": "pop from an empty deque of 7"} if kind.endswith("exception") else facts

    first, second = unpack("unknown_error", tmp_path)
    rewrite(first, change)
    rewrite(
        second,
        lambda kind, facts: (
            {**facts, "message": "pop from an empty deque of 9"} if kind.endswith("exception") else facts
        ),
    )
    (finding,) = diagnose(tmp_path).findings
    said = " ".join([finding.error, *finding.evidence])
    assert finding.ranks == [0, 1]
    assert "deque of 7" in said
    assert "deque of 9" in said


@pytest.mark.parametrize(
    ("name", "ruled_out"),
    [
        ("dummy_image_dtype", "module-divergence"),  # the ranks agree, so nobody is told to run every tower
        ("weight_outside", "model-without-engine"),
        ("leaf_takes_keywords", "second-backward"),
    ],
)
def test_no_advice_contradicts_the_recording(name, ruled_out, without_rules):
    finding = diagnose(stored(name)).findings[0]
    assert finding.symptom
    assert ruled_out not in [candidate["cause"] for candidate in finding.candidates]


@pytest.mark.parametrize(
    ("name", "law"),
    [
        ("two_backwards", Law.ONE_BACKWARD),
        ("weight_outside", Law.WHOLE_WEIGHTS),
        ("late_dropout", Law.HOOKED_MODEL),
        ("dummy_image_dtype", Law.HOOKED_MODEL),
        ("float_input_bf16", Law.OPERANDS_AGREE),
        ("resume_half_written", Law.WHOLE_CHECKPOINT),
    ],
)
def test_a_law_is_checked_without_its_causes(name, law, without_rules):
    assert diagnose(stored(name)).findings[0].laws[law.code] == "broken"


@given(before=PROSE, between=PROSE, after=PROSE)
def test_a_shortened_error_keeps_its_facts(before, between, after):
    facts = ["[4096, 151936]", "'/data/run/zero_pp_rank_3_mp_rank_00_optim_states.pt'"]
    short = shorten(" ".join(["RuntimeError:", *before, facts[0], *between, facts[1], *after]))
    assert all(fact in short for fact in ("RuntimeError:", *facts))
    assert len(short) < 400
