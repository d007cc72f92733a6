"""The recorder's share of a step: by accounting, and by paired steps beside a control.

Arguments: workloads; --cuda for two ranks on one GPU; --quick for two workloads, few rounds and no comparisons.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median, stdev

from tests import jobs

ROUNDS = {"tiny": 40, "generate": 25, "gathering": 10, "large": 7}
QUICK_ROUNDS = {"tiny": 10, "large": 4}
MODES = ["off", "control", "on", "counted", "clocks", "deep", "profiler"]


def run(workload, rounds, modes, flight_recorder=False):
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        for source in (jobs.TESTS / "scenarios" / "toy.py", Path(__file__).with_name("timed_job.py")):
            shutil.copy(source, work)
        env = {"ZEROWATCH": None, "TORCH_FR_BUFFER_SIZE": 2000 * flight_recorder, "PG_TIMEOUT": 600}
        env["DS_ACCELERATOR"] = "cuda" if "--cuda" in sys.argv else "cpu"
        with jobs.start(work, None, [*jobs.torchrun(), "timed_job.py", workload, str(rounds), *modes], env) as job:
            assert job.wait(1800) == 0, job.console[-3000:]
            return json.JSONDecoder().raw_decode(job.console.partition("RESULT ")[2])[0]


def paired(times, base):
    """The median difference within rounds, and its standard error."""
    shares = [100 * (ours / theirs - 1) for ours, theirs in zip(times, base, strict=True)]
    return f"{median(shares):+.1f}% ± {1.25 * stdev(shares) / len(shares) ** 0.5:.1f}"


def own_seconds(result, *parts):
    def in_mode(mode):
        return median(sum(step[part][0] - step[part][1] for part in parts) for step in result["parts"][mode])

    return (in_mode("counted") - in_mode("clocks")) / 1e9


def seconds_to_issue_collectives(result):
    return median(step["collectives"][1] for step in result["parts"]["clocks"]) / 1e9


def print_own_time(result, step):
    calls = {part: account[2] for part, account in result["parts"]["counted"][-1].items() if account[2]}
    own = own_seconds(result, *calls)
    wrappers, watchdog = own / step, result["watchdog"]
    print(f"  share: {wrappers + watchdog:.3%}; wrappers {wrappers:.3%} ({own * 1e3:.2f} ms), watchdog {watchdog:.3%}")
    for part, count in calls.items():
        own = own_seconds(result, part)
        print(f"    {part}: {count} calls, {own * 1e3:.2f} ms, {own / count * 1e6:.1f} µs each")


def main():
    is_quick = "--quick" in sys.argv
    all_rounds, modes = (QUICK_ROUNDS, MODES[:-2]) if is_quick else (ROUNDS, MODES)
    for workload in [word for word in sys.argv[1:] if word in all_rounds] or all_rounds:
        rounds = all_rounds[workload]
        result = run(workload, rounds, modes)
        seconds, step = result["seconds"], median(result["seconds"]["off"])
        print(f"{workload}: {result['parameters'] / 1e6:.2f}M parameters, {step:.3f} s a step, {rounds} rounds")
        print_own_time(result, step)
        for mode in ("control", "on", "deep", "profiler"):
            if mode in modes:
                print(f"  {mode} against off: {paired(seconds[mode], seconds['off'])}", flush=True)
        if is_quick:
            continue
        # It cannot be switched within a process, and two jobs' steps differ by more than it costs.
        recorded = run(workload, rounds, ["clocks"], flight_recorder=True)
        added = seconds_to_issue_collectives(recorded) - seconds_to_issue_collectives(result)
        print(f"  Flight Recorder, time added to issuing collectives: {added / step:+.3%}", flush=True)


if __name__ == "__main__":
    main()
