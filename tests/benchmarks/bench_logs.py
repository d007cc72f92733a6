"""Prints the CPU time and peak memory of `zerowatch explain` on large and hostile logs. Linux only.

python tests/benchmarks/bench_logs.py [--megabytes 1000] [CASE...]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

ITERATE = "import sys\nfor line in open(sys.argv[1], errors='replace'): pass"
CRASH = (
    "[rank1]: Traceback (most recent call last):\n"
    '[rank1]:   File "/env/deepspeed/runtime/zero/partitioned_param_coordinator.py", line 217, in record_parameters\n'
    "[rank1]: IndexError: pop from an empty deque\n"
)


def bar(step):
    return f"\r 41%|████      | {step}/900000 [1:02:03<2:03:04,  1.52it/s]"


def training(step):
    """Plain ASCII lines, over which Python iterates fastest."""
    return (
        f"[2026-03-01 09:15:02,120] [INFO] [logging.py:128:log_dist] [Rank 0] step={step}, skipped=0, lr=[1e-05]\n"
        f"{{'loss': {1 / (step + 1):.4f}, 'grad_norm': 0.8125, 'learning_rate': 1e-05, 'epoch': 0.41}}\n"
    )


# Each makes the text that is repeated, and has the crash in its middle, where it is hardest to find.
CASES = {
    "training": training,
    "errors": lambda n: f"[rank{n % 8}]: ValueError: bad sample {n}\n",
    "known-errors": lambda n: f"[rank{n % 512}]: RuntimeError: 'weight' must be 2-D\n",
    "tracebacks": lambda n: CRASH.replace("rank1", f"rank{n % 64}"),
    "trace-cache": lambda n: f"Invalidate trace cache @ step 0 and module {n}: cache has only 0 modules\n",
    "tqdm": bar,
    "one-line": lambda n: f"token{n},",
    "blank-lines": lambda n: "\n",
    "short-lines": lambda n: f"{n % 10}\n",
    "carriage-returns": lambda n: "\r",
    "own-output": lambda n: "zerowatch: warning: ",
}


def write(path, make, megabytes):
    chunk = "".join(map(make, range(10_000))).encode()
    half = megabytes * 10**6 // len(chunk) // 2
    with open(path, "wb") as file:
        file.writelines([b"start\n", *[chunk] * half, b"\n", CRASH.encode(), *[chunk] * half])


def measure(*arguments):
    """CPU seconds, peak megabytes and output of a Python process, start-up included."""
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        output = process.stdout.read().decode()
        usage = os.wait4(process.pid, 0)[2]
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 10**6, output


def report(name, path):
    size = path.stat().st_size / 10**6 if path.exists() else 0
    iterating = measure("-c", ITERATE, path)[0]
    seconds, peak, output = measure("-m", "zerowatch", "explain", "--json", path)
    is_json = output.startswith("{")
    answer = [finding["symptom"] for finding in json.loads(output)["findings"]] if is_json else output.strip()
    print(f"{name:<17}{size:>6.0f}{iterating:>11.2f}{seconds:>11.2f}{seconds / iterating:>7.1f}{peak:>9.0f}  {answer}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)}, or unreadable (default: all)")
    parser.add_argument("--megabytes", type=int, default=1000, help="the size of each log")
    arguments = parser.parse_args()
    print(f"{'case':<17}{'MB':>6}{'iterate s':>11}{'explain s':>11}{'ratio':>7}{'peak MB':>9}  answer")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job.log")
        for name in arguments.cases or [*CASES, "unreadable"]:
            if name == "unreadable":
                path.write_bytes(random.Random(0).randbytes(10**7))
                report("binary", path)
                path.write_bytes(b"")
                report("empty", path)
                report("missing", Path(folder, "missing.log"))
            else:
                write(path, CASES[name], arguments.megabytes)
                report(name, path)


if __name__ == "__main__":
    main()
