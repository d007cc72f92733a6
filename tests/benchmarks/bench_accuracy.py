"""The figures in docs/accuracy.md. With a number, it also rehearses a seeded sample of that many scenarios."""

import json
import random
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from tests import jobs
from tests.catalogue import SCENARIOS
from tests.expectations import stored
from zerowatch._diagnose.diagnose import diagnose_run
from zerowatch._diagnose.logs.diagnose import diagnose_log
from zerowatch._errors import UnreadableInput
from zerowatch._logs.log import read_logs
from zerowatch._read.run import find_runs

FAULTS = [scenario for scenario in SCENARIOS.values() if scenario.cause and scenario.severity != "info"]


def kind(scenario):
    if scenario.outcome == "completed":
        return "exits 0"
    return "hangs" if "stalled" in scenario.outcome or scenario.symptom == "collective-timeout" else "crashes"


def by_log(scenario):
    try:
        top = next(iter(diagnose_log(read_logs([str(stored(scenario.name).with_suffix(".log"))])).findings), None)
    except UnreadableInput:
        return "nothing"
    causes = [top.cause, *(candidate["cause"] for candidate in top.candidates)] if top else []
    offered = [cause for cause in causes if cause]
    return "first" if offered[:1] == [scenario.cause] else "listed" if scenario.cause in offered else "nothing"


def by_rehearsal(scenario):
    command = ["zerowatch", "rehearse", "--json", "--no-references", "--minutes=2", "--"]
    command += ["torchrun", "--nproc-per-node=2", "train.py", *scenario.args]
    with (
        tempfile.TemporaryDirectory() as work,
        jobs.start(Path(work), scenario.file, command, {"ZEROWATCH": None}) as job,
    ):
        try:
            job.wait(180)
        except subprocess.TimeoutExpired:
            return "nothing"
        findings = json.JSONDecoder().raw_decode(job.console[job.console.index('{\n  "schema"') :])[0]["findings"]
    causes = [finding["cause"] for finding in findings if finding["severity"] != "info"]
    return "named" if causes[:1] == [scenario.cause] else f"other ({causes[0]})" if causes else "nothing"


def main():
    counts = defaultdict(Counter)
    for scenario in FAULTS:
        top = diagnose_run(find_runs([stored(scenario.name)])[-1]).findings[0]
        counts[kind(scenario)].update(["all", f"log: {by_log(scenario)}", f"recording: {top.confidence}"])
        counts[kind(scenario)]["recording: named"] += top.cause == scenario.cause
    plain = [each for each in FAULTS if each.stacks[0] == "current" and each.world == 2]
    plain = [each for each in plain if not (each.simulated or each.pins or each.launches_itself)]
    for scenario in random.Random(0).sample(plain, int(sys.argv[1]) if sys.argv[1:] else 0):
        result = by_rehearsal(scenario)
        print(f"{scenario.name}, which {kind(scenario)}: {result}", flush=True)
        counts[kind(scenario)][f"rehearsal: {result}"] += 1
    for name, counted in counts.items():
        print(name, dict(sorted(counted.items())))


if __name__ == "__main__":
    main()
