"""Runs the CUDA tests and the cost benchmark on a machine's own torch, offline. Standard library only.

python -m tests.gpu_machine wheels [PYTHON_VERSION]   where there is a network: fills cuda-wheels/
python -m tests.gpu_machine run                       with the Python that has the machine's torch
python -m tests.gpu_machine rehearse                  the same set-up and benchmark, on CPUs
"""

import os
import shutil
import site
import subprocess
import sys
import time
import venv
from pathlib import Path

ROOT = Path(__file__).parent.parent
PINS, WHEELS, HOME = ROOT / "tests" / "stacks" / "cuda.txt", ROOT / "cuda-wheels", ROOT / ".venv-cuda"
MOST_BYTES, MOST_SECONDS = 50_000_000, 570
PLATFORMS = ("manylinux_2_28_x86_64", "manylinux2014_x86_64")


def prepare_wheels(python_version=f"{sys.version_info[0]}.{sys.version_info[1]}"):
    shutil.rmtree(WHEELS, ignore_errors=True)
    deepspeed, *others = PINS.read_text().split()
    pip = [sys.executable, "-m", "pip", "-q"]
    # DeepSpeed has no wheel of its own. Built without its ops, it is pure Python.
    subprocess.run([*pip, "wheel", "--no-deps", "-w", WHEELS, deepspeed], check=True)
    target = ["--only-binary=:all:", f"--python-version={python_version}", *(f"--platform={p}" for p in PLATFORMS)]
    subprocess.run([*pip, "download", "-d", WHEELS, *target, *others], check=True)
    for wheel in WHEELS.glob("numpy-*"):  # the machine's torch was built against its own
        wheel.unlink()
    size = sum(wheel.stat().st_size for wheel in WHEELS.iterdir())
    print(f"{WHEELS.name}/ has {size / 1e6:.1f} MB of wheels, for Python {python_version} on x86-64")
    if size > MOST_BYTES:
        sys.exit(f"That is over {MOST_BYTES / 1e6:.0f} MB.")


def build_environment():
    """It holds the wheels and this checkout, and finds torch and all else where this Python does."""
    venv.create(HOME, clear=True, symlinks=True)
    python = HOME / "bin" / "python"
    (packages,) = HOME.glob("lib/python*/site-packages")
    (packages / "machine.pth").write_text("\n".join([*site.getsitepackages(), site.getusersitepackages()]))
    install = [python, "-m", "pip", "install", "-q", "--no-index", "--no-deps", "--ignore-installed"]
    subprocess.run([*install, *WHEELS.glob("*.whl")], check=True)
    subprocess.run([*install, "--no-build-isolation", ROOT], check=True)
    torchrun = HOME / "bin" / "torchrun"  # the machine's own would start its ranks outside this environment
    torchrun.write_text('#!/bin/sh\nexec "$(dirname "$0")/python" -m torch.distributed.run "$@"\n')
    torchrun.chmod(0o755)
    return python


def run(is_rehearsal):
    began = time.monotonic()
    has_gpu = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    if not is_rehearsal and subprocess.run([sys.executable, "-c", has_gpu], capture_output=True).returncode:
        sys.exit(f"Nothing was run: {sys.executable} has no torch that sees a GPU.")
    if not any(WHEELS.glob("*.whl")):
        sys.exit(f"Nothing was run: {WHEELS.name}/ is empty. Fill it with `make cuda-wheels` where there is a network.")
    python = build_environment()
    steps = {
        "the CUDA tests": ["pytest", "tests/test_cuda.py", "-p", "no:cacheprovider", "-rs", "--durations=0"],
        "the benchmark": ["tests.benchmarks.bench_step", "--quick", *([] if is_rehearsal else ["--cuda"])],
    }
    failed = []
    for name, arguments in steps.items():
        seconds = max(1, round(MOST_SECONDS - (time.monotonic() - began)))
        # SIGINT lets the tests stop the jobs that they have started.
        command = ["timeout", "--signal=INT", "--kill-after=20", str(seconds), python, "-m", *arguments]
        if subprocess.run(command, cwd=ROOT, env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}).returncode:
            failed.append(name)
    print(f"{'The rehearsal, with no GPU,' if is_rehearsal else 'It'} took {time.monotonic() - began:.0f} s.")
    if failed:
        sys.exit(f"Failed, or out of time: {' and '.join(failed)}.")


if __name__ == "__main__":
    if sys.argv[1:2] == ["wheels"]:
        prepare_wheels(*sys.argv[2:3])
    elif sys.argv[1:] in (["run"], ["rehearse"]):
        run(is_rehearsal=sys.argv[1] == "rehearse")
    else:
        sys.exit(__doc__)
