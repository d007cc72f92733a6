"""The recorder's share of a step: by accounting, and by paired steps beside a control. Arguments: workloads."""

import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from tests import jobs

ROUNDS = {"tiny": 10, "generate": 6, "large": 3, "gathering": 10}
MODES = ["off", "control", "on", "counted", "clocks", "deep", "profiler"]


def run(workload, modes, flight_recorder):
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        for source in (jobs.TESTS / "scenarios" / "toy.py", Path(__file__).with_name("timed_job.py")):
            shutil.copy(source, work)
        env = {"ZEROWATCH": None, "TORCH_FR_BUFFER_SIZE": 2000 * flight_recorder, "PG_TIMEOUT": 600}
        with jobs.start(
            work, None, [*jobs.torchrun(), "timed_job.py", workload, str(ROUNDS[workload]), *modes], env
        ) as job:
            assert job.wait(1800) == 0, job.console[-3000:]
            return json.JSONDecoder().raw_decode(job.console.partition("RESULT ")[2])[0]


def paired(times, base):
    """The median difference within rounds, and its standard error."""
    shares = [100 * (ours / theirs - 1) for ours, theirs in zip(times, base, strict=True)]
    return f"{statistics.median(shares):+.1f}% ± {1.25 * statistics.stdev(shares) / len(shares) ** 0.5:.1f}"


def main():
    for workload in sys.argv[1:] or ROUNDS:
        result = run(workload, MODES, flight_recorder=False)
        seconds, median = result["seconds"], statistics.median
        step, own = median(seconds["off"]), median(result["own"]["counted"]) - median(result["own"]["clocks"])
        print(
            f"{workload}: {result['parameters'] / 1e6:.2f}M parameters, {step:.3f} s a step, {ROUNDS[workload]} rounds"
        )
        print(f"  own time: {own * 1e3:.2f} ms in wrappers ({own / step:.3%}), watchdog {result['watchdog']:.3%}")
        for mode in ("control", "on", "deep", "profiler"):
            print(f"  {mode} against off: {paired(seconds[mode], seconds['off'])}")
        recorded = median(run(workload, ["off"], flight_recorder=True)["seconds"]["off"])
        print(f"  Flight Recorder, in a second job and so not paired: {100 * (recorded / step - 1):+.1f}%", flush=True)


if __name__ == "__main__":
    main()
