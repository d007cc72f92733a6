"""The start of an unrelated Python process, in a fresh environment that holds only zerowatch."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests import jobs


def seconds(command, env=None):
    start = time.perf_counter()
    subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=False)
    return time.perf_counter() - start


def main():
    with tempfile.TemporaryDirectory() as scratch:
        bare, holding = (Path(scratch, name, "bin") for name in ("bare", "holding"))
        for bin_dir in (bare, holding):
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", bin_dir.parent], check=True)
        jobs.pip(Path(sys.executable).parent, "--no-deps", "--ignore-installed", "--prefix", holding.parent, jobs.ROOT)
        starts = {"bare": (bare, {}), "installed, unset": (holding, {}), "ZEROWATCH=1": (holding, {"ZEROWATCH": "1"})}
        check = "import sys; sys.exit('zerowatch._boot' not in sys.modules)"
        subprocess.run([holding / "python", "-I", "-c", check], env={"ZEROWATCH": "1"}, check=True)
        times = {name: [] for name in starts}
        for _ in range(200):
            for name, (bin_dir, env) in starts.items():
                times[name].append(seconds([bin_dir / "python", "-I", "-c", "pass"], env))
    for name, samples in times.items():
        median = statistics.median(samples)
        print(f"{name}: {median * 1e3:.1f} ms, {median / statistics.median(times['bare']):.2f} times a bare start")


if __name__ == "__main__":
    main()
