"""Memory and disk over 10,000 steps, and `explain` on large runs that are replicated from a real two-rank one."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests import jobs
from tests.benchmarks.bench_start import seconds
from tests.editing import raw_line
from tests.warm import WarmParent
from zerowatch._format import layout

LONG_JOB = """
import sys
from pathlib import Path
from toy import RANK, TinyLM, done, make_engine, setup, train
if "--watch" in sys.argv:
    import zerowatch
    zerowatch.install()
setup()
engine = make_engine(TinyLM(layers=0))
for steps, total in ((1000, 1000), (9000, 10000)):
    train(engine, steps)
    disk = sum(path.stat().st_blocks * 512 for path in Path().glob("zerowatch-runs/*/rank0*/*"))
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * 4096
    if RANK == 0:
        print(f"AFTER {total} steps: resident {resident / 1e6:.1f} MB, disk {disk / 1e6:.2f} MB")
done()
"""


def footprint(warm, scratch):
    shutil.copy(jobs.TESTS / "scenarios" / "toy.py", scratch)
    (scratch / "long.py").write_text(LONG_JOB)
    for name, arguments in (("off", []), ("on", ["--watch"])):
        warm.start(scratch / "long.py", scratch / name, arguments, jobs.rank_envs())
        assert warm.wait() == [0, 0]
        for line in (scratch / name / "console.log").read_text().splitlines():
            if line.startswith("AFTER "):
                print(f"{name}, {line.lower()}", flush=True)


def replicate(real, target, world):
    """Rank 1 is the real rank 1, which diverged. Every other rank is the real rank 0. The rings are hard links."""
    for rank in range(world):
        source, folder = real[rank == 1], target / "launch" / f"rank{rank}"
        folder.mkdir(parents=True)
        for name in (layout.EVENTS_FILE, layout.NOTES_FILE, layout.STATUS_FILE):
            os.link(source / name, folder / name)
        lines = (source / layout.JOURNAL_FILE).read_bytes().splitlines(keepends=True)
        changes = {b"process": {"rank": rank, "world": world, "pid": 10**7 + rank}, b"group": {"ranks": [[0, world]]}}
        for place, (number, kind, text) in enumerate(layout.split_line(line[:-1]) for line in lines):
            if kind in changes:
                lines[place] = raw_line(number, kind.decode(), json.loads(text) | changes[kind])
        (folder / layout.JOURNAL_FILE).write_bytes(b"".join(lines))


def explain(folder):
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "zerowatch", "explain", "--json", folder], stdout=subprocess.PIPE)
    top = json.load(child.stdout)["findings"][0]
    usage = os.wait4(child.pid, 0)[2]
    assert (top["cause"], top["ranks"]) == ("module-divergence", [1]), top
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def large_runs(warm, scratch):
    arguments = ["--diverge", "--wraps", "1"]
    warm.start(jobs.TESTS / "scenarios" / "long_after.py", scratch / "real", arguments, jobs.rank_envs())
    assert warm.wait() == [0, 0]
    real = sorted((scratch / "real").glob("zerowatch-runs/*/rank*"), key=lambda folder: folder.name)
    pandas = statistics.median(seconds([sys.executable, "-c", "import pandas"]) for _ in range(5))
    print(f"import pandas: {pandas:.2f} s")
    for world, repeats in ((8, 5), (128, 1), (1024, 1)):
        replicate(real, scratch / str(world), world)
        elapsed, peak = statistics.median_low(explain(scratch / str(world)) for _ in range(repeats))
        print(f"explain on {world} replicated ranks with full rings: {elapsed:.2f} s, {peak:.0f} MB", flush=True)


def main():
    warm = WarmParent(jobs.JOB_ENV)
    with tempfile.TemporaryDirectory() as scratch:
        for part in (large_runs, footprint):
            if part.__name__ in (sys.argv[1:] or [part.__name__]):
                part(warm, Path(scratch))
    warm.close()


if __name__ == "__main__":
    main()
