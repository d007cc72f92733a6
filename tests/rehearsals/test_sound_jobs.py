"""No comparison may raise an alarm on a sound job: the healthy scenarios, and the fixed form of every other."""

import json
import shutil

import pytest

from tests import jobs
from tests.catalogue import SCENARIOS
from tests.rehearsals.workspace import rehearse

# Those with variables or a launch of their own test the recorder's surroundings, which a rehearsal replaces.
SOUND = [
    scenario
    for scenario in SCENARIOS.values()
    if (scenario.is_healthy or scenario.fixable)
    and scenario.world == 2
    and not (scenario.env or scenario.launches_itself or scenario.simulated)
]
CASES = [
    pytest.param(scenario, stack, id=f"{scenario.name}-{stack}") for scenario in SOUND for stack in scenario.stacks
]


@pytest.mark.live
@pytest.mark.slow
@pytest.mark.parametrize(("scenario", "stack"), CASES)
def test_a_sound_job_is_left_in_peace(scenario, stack, tmp_path):
    work = shutil.copytree(jobs.TESTS / "scenarios", tmp_path / "work")
    words = [scenario.file, *scenario.args, *["--fixed"] * (not scenario.is_healthy)]
    done = rehearse(
        work, f"torchrun --nproc-per-node 2 {' '.join(words)}", stack, **jobs.with_releases(stack, scenario.pins)
    )
    report = json.loads(done.stdout)
    assert [finding["summary"] for finding in report["findings"] if finding["severity"] != "info"] == [], done.story
    if report["rehearsal"]["limit"]:
        pytest.skip(report["rehearsal"]["limit"])
    print(
        scenario.name, stack, [line for line in report["not_examined"] if "without ZeRO" in line or "reference" in line]
    )
