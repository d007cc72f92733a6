import re

import pytest

from zerowatch._known.releases import Release, Releases, VersionedFix
from zerowatch._known.symptoms import SYMPTOMS

FIX = Release("accelerate", "1.8.0")


@pytest.mark.parametrize("installed", ["1.8", "1.8.0", "1.8.0.0", "1.8.0+cpu", "1.8.0.dev0", "1.10", "2"])
def test_nobody_is_told_to_upgrade_to_what_they_have(installed):
    assert FIX.upgrade({"accelerate": installed}) is None
    assert Releases(fixed_in=(FIX,)).exclude({"accelerate": installed})


@pytest.mark.parametrize("installed", ["1.7", "1.7.99", "1", "0.34.2"])
def test_an_older_release_is_told_to(installed):
    assert FIX.upgrade({"accelerate": installed}) == f"upgrade accelerate {installed} to 1.8.0 or later"


def test_an_unknown_version_neither_has_a_fault_nor_is_rid_of_it():
    releases = Releases(since=(Release("deepspeed", "0.16"),), fixed_in=(FIX,))
    assert not releases.include({"deepspeed": "0.16.0"})
    assert not releases.exclude({"deepspeed": "0.16.0"})
    assert releases.include({"deepspeed": "0.16.0", "accelerate": "1.7.0"})
    assert releases.exclude({"deepspeed": "0.15.4"})


@pytest.mark.parametrize("symptom", SYMPTOMS.values(), ids=SYMPTOMS)
def test_no_known_cause_offers_a_numbered_release_to_somebody_who_has_later_ones(symptom):
    latest = dict.fromkeys(("torch", "deepspeed", "transformers", "accelerate", "trl", "peft", "vllm"), "99")
    for known in symptom.known_causes:
        assert not re.search(r"\d or later", known.advice(latest))
        if isinstance(known.fix, VersionedFix):
            assert known.fix.release.version in known.advice({})
