"""Starts real jobs, on loopback and offline."""

import contextlib
import functools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

TESTS = Path(__file__).parent
ROOT = TESTS.parent
ENVIRONMENTS = Path(os.environ.get("ZEROWATCH_TEST_STACKS", "~/.cache/zerowatch-stacks")).expanduser()
BLAME = "  # blame"
JOB_ENV = {
    "DS_ACCELERATOR": "cpu",
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "PYTHONUNBUFFERED": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "WANDB_MODE": "offline",
    "TOKENIZERS_PARALLELISM": "false",
    "_ZEROWATCH_RAISE": "1",
    "ZEROWATCH_COMPILED": os.environ.get("ZEROWATCH_COMPILED", "1"),
}


def pip(bin_dir, *args):
    done = subprocess.run([bin_dir / "python", "-m", "pip", "install", "-q", *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@functools.cache
def stack(name):
    """The bin folder of a pinned stack that holds this checkout. The tests' own environment is the current one."""
    if name == "current":
        return Path(sys.executable).parent
    home, pins = ENVIRONMENTS / name, TESTS / "stacks" / f"{name}.txt"
    stamp = home / "pins.txt"
    if not stamp.exists() or stamp.read_text() != pins.read_text():
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        pip(home / "bin", pins.read_text().split()[0])  # torch first, so that nothing else picks its build
        pip(home / "bin", "-r", pins)
        shutil.copyfile(pins, stamp)
    if name == "frameworks":  # it asks for gradio and torchaudio, which training does not use
        pip(home / "bin", "--no-deps", "llamafactory==0.9.5")
    pip(home / "bin", "-c", pins, ROOT)
    return home / "bin"


def pinned(name, requirement):
    """A folder for PYTHONPATH, with another release of one library than that stack has."""
    folder = ENVIRONMENTS / "releases" / requirement / "site-packages"
    if not folder.exists():
        pip(stack(name), "--no-deps", "--target", folder, requirement)
    return folder


def with_releases(name, requirements):
    folders = [str(pinned(name, requirement)) for requirement in requirements]
    return {"PYTHONPATH": os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))} if folders else {}


# Python runs this as each process starts. It is the CPU set-up of scenarios/toy_trl.py, for the ranks alone.
CPU_SETUP = """\
import atexit, os, sys
if "LOCAL_RANK" in os.environ:
    import deepspeed, torch
    deepspeed.ops.__compatible_ops__ = {"deepspeed_shm_comm": False}
    # DeepSpeed 0.18.2 waits for the last of several gathers only. On gloo an earlier one then overwrites a load.
    def gather_and_wait(*args, _gather=deepspeed.comm.all_gather_into_tensor, **options):
        if work := _gather(*args, **options):
            work.wait()
        return work
    deepspeed.comm.all_gather_into_tensor = gather_and_wait
    if not any("ddp_backend" in word or word.endswith(".yaml") for word in sys.argv):
        sys.argv.append("--ddp_backend=gloo")
    atexit.register(lambda: torch.distributed.is_initialized() and torch.distributed.destroy_process_group())
"""


def on_cpus(work):
    """The variables that let another project's command train on CPUs."""
    (work / "site").mkdir()
    (work / "site" / "sitecustomize.py").write_text(CPU_SETUP)
    (work / "site" / "torchaudio.py").touch()  # LLaMA-Factory imports it, and its wheel needs a CUDA torch
    return {"PYTHONPATH": work / "site", "LOCAL_SIZE": 2}


def download(model):
    import huggingface_hub

    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    return huggingface_hub.snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"])


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(world=2):
    return ["torchrun", f"--nproc-per-node={world}", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]


def zerowatch(*args, **options):
    command = [sys.executable, "-m", "zerowatch", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def explain(*paths):
    done = zerowatch("explain", "--json", *paths)
    assert done.returncode in (0, 1), done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == any(finding["severity"] == "error" for finding in report["findings"])
    return report


@dataclass
class Job:
    process: subprocess.Popen
    log: Path

    @property
    def console(self):
        return self.log.read_text(errors="replace")

    @property
    def recording(self):
        return self.log.parent / "zerowatch-runs"

    @property
    def losses(self):
        return sorted(line for line in self.console.splitlines() if line.startswith("LOSS "))

    def wait(self, seconds=300):
        return self.process.wait(seconds)

    def wait_for(self, text, seconds=180):
        deadline = time.monotonic() + seconds
        while text not in self.console:
            is_over = self.process.poll() is not None or time.monotonic() > deadline
            assert not is_over or text in self.console, f"{text!r} never came:\n{self.console[-3000:]}"
            time.sleep(0.1)


@contextlib.contextmanager
def start(work, script, command, env=None, stack_name="current", log="console.log"):
    """Run `command` in `work`, where the scenario is train.py. An `env` value of None unsets the variable."""
    work.mkdir(parents=True, exist_ok=True)
    if script:
        for helper in (TESTS / "scenarios").glob("toy*.py"):
            shutil.copyfile(helper, work / helper.name)
        (work / "train.py").write_text((TESTS / "scenarios" / script).read_text().replace(BLAME, ""))
    inherited = {name: value for name, value in os.environ.items() if "ZEROWATCH" not in name}
    path = f"{stack(stack_name)}{os.pathsep}{os.environ['PATH']}"
    variables = {**inherited, **JOB_ENV, "PATH": path, "ZEROWATCH": "1", **(env or {})}
    variables = {name: str(value) for name, value in variables.items() if value is not None}
    with (work / log).open("wb") as console:
        process = subprocess.Popen(
            command, cwd=work, env=variables, stdout=console, stderr=subprocess.STDOUT, start_new_session=True
        )
    try:
        yield Job(process, work / log)
    finally:
        if process.poll() is None:
            process.terminate()  # a launcher ends its own workers
            try:
                process.wait(45)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)


def run(work, script, command, env=None, stack_name="current"):
    with start(work, script, command, env, stack_name) as job:
        job.wait()
    return job


def rank_envs(world=2, **extra):
    """What a launcher would give each rank."""
    job = {"WORLD_SIZE": world, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "PG_TIMEOUT": 120}
    return [{**job, "RANK": rank, "LOCAL_RANK": rank, **extra} for rank in range(world)]
