"""Each scenario as a real job, broken and fixed, on every stack where it applies."""

import re
import subprocess

import pytest

from tests import jobs
from tests.catalogue import SCENARIOS
from tests.expectations import check, stored
from zerowatch._output.sharing.anonymiser import Anonymiser
from zerowatch._output.sharing.bundle import write_bundle
from zerowatch._read.run import find_runs

# With the founding ones and test_alone.py, these put every probe to work in CI.
ONE_FOR_EACH_PROBE = (
    "placeholder_average", "blocks_get_no_gradient", "merged_to_nothing", "loaded_nothing", "dataclass_output",
    "asked_own_schedule", "grpo_equal_rewards", "resume_other_width",
)  # fmt: skip


def _forms():
    for scenario in SCENARIOS.values():
        for stack in scenario.stacks:
            is_own = stack == scenario.stacks[0]
            for fixed in scenario.forms:
                is_in_ci = (scenario.founding or scenario.name in ONE_FOR_EACH_PROBE) and not fixed
                marks = [pytest.mark.founding] * (is_in_ci and is_own) + [pytest.mark.own_stack] * is_own
                yield pytest.param(scenario, stack, fixed, marks=marks, id=f"{scenario.name}{'-fixed' * fixed}-{stack}")


def start(scenario, work, stack, env, fixed=False):
    launcher = jobs.torchrun(scenario.world)
    if scenario.launches_itself:
        launcher, env = ["python"], {**env, "MASTER_PORT": jobs.free_port()}
    env = env | jobs.with_releases(stack, scenario.pins)
    flags = [*scenario.args, "--fixed"] if fixed else scenario.args
    return jobs.start(work, scenario.file, [*launcher, "train.py", *flags], env, stack)


@pytest.mark.live
@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, scenario in SCENARIOS.items() if not scenario.is_healthy])
def test_the_fault_is_real_without_zerowatch(name, tmp_path):
    scenario = SCENARIOS[name]
    env = {**scenario.env, "ZEROWATCH": None, "PG_TIMEOUT": 12}
    with start(scenario, tmp_path, scenario.stacks[0], env) as job:
        try:
            code = job.wait(120)
        except subprocess.TimeoutExpired:  # DeepSpeed's own groups keep gloo's timeout of 30 minutes
            assert "stalled" in scenario.outcome
            return
    assert scenario.is_shown_in(job.console), job.console[-3000:]
    assert (code == 0) == (scenario.outcome == "completed")


@pytest.mark.live
@pytest.mark.slow
@pytest.mark.parametrize(("scenario", "stack", "fixed"), list(_forms()))
def test_scenario(scenario, stack, fixed, tmp_path, request):
    with start(scenario, tmp_path, stack, scenario.env, fixed) as job:
        code = None
        if scenario.outcome == "stalled" and not fixed:
            job.wait_for(scenario.prints)
            job.wait_for(f"[{scenario.cause}]", seconds=float(scenario.env["ZEROWATCH_STALL"]) + 15)
        elif "stalled" in scenario.outcome and not fixed:
            job.wait_for(f"error[{scenario.cause}]", seconds=120)
        else:
            code = job.wait()
        console, report = job.console, jobs.explain(job.recording)
        if request.config.getoption("--record") and stack == scenario.stacks[0]:
            run, target = find_runs([job.recording])[-1], stored(scenario.name, fixed)
            write_bundle(run, target, keeps_all=True)
            if not fixed:
                scrub = Anonymiser(run).text
                target.with_suffix(".log").write_text("".join(map(scrub, console.splitlines(keepends=True))))

    if fixed or scenario.is_healthy:
        assert code == 0, console[-3000:]
        assert scenario.is_healthy or scenario.prints == "trained" or not scenario.is_shown_in(console)
        assert not re.search(r"zerowatch: (warning|error)|Xid|nccl-tests", console)
    else:
        assert scenario.is_shown_in(console) or "or stalled" in scenario.outcome
        assert (code == 0) == (scenario.outcome == "completed")
        if scenario.warns:
            early = console.partition("Traceback")[0].partition("to read this again")[0]
            assert len(re.findall(rf"zerowatch: warning\[{scenario.cause}\].*\n  rank \d+, step", early)) == 1
    check(scenario, fixed, report)
    if (
        not fixed
        and not scenario.is_healthy
        and scenario.severity == "error"
        and code is not None
        and scenario.is_explained_live
    ):
        before, _, explanation = console.rpartition("zerowatch: error")
        # A deadlock may be proved, and told of, shortly before the timeout ends the job.
        assert before.count("zerowatch: error") <= (scenario.symptom == "collective-timeout")
        assert explanation.count("zerowatch: to read this again") == 1
        assert "Traceback" not in explanation or scenario.launches_itself
