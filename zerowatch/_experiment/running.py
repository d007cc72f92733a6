"""Runs the user's command as a rehearsal, and leaves no process and no scratch folder behind."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from zerowatch._errors import BadOption, CannotRehearse
from zerowatch._experiment import hub, sandbox
from zerowatch._format.rehearsal import PLAN_VARIABLE, RANKS, Kind, Plan, Report

_ALWAYS = {
    "ZEROWATCH": "deep",
    "ZEROWATCH_GUARD": "1",
    "ZEROWATCH_STALL": "120",
    "GLOO_SOCKET_IFNAME": "lo",
    "PYTHONUNBUFFERED": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "COMET_MODE": "disabled",
    "CLEARML_OFFLINE_MODE": "1",
    "FORCE_TORCHRUN": "1",  # LLaMA-Factory starts no launcher if it sees no GPU
}
_ON_CPUS = {
    "DS_ACCELERATOR": "cpu",
    "ACCELERATE_TORCH_DEVICE": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "PYTORCH_JIT": "0",  # TorchScript cannot compile a call of a stand-in
}
_NOT_INHERITED = re.compile(
    r"_?ZEROWATCH_(?!COMPILED|RAISE).*|SLURM_.*|OMPI_.*|PMI_.*|(LOCAL_)?RANK|WORLD_SIZE|MLFLOW_TRACKING_URI"
)
_OF_CLUSTERS = ("srun", "sbatch", "mpirun", "ssh", "pdsh", "docker", "singularity", "apptainer")
_LAUNCHER_MODULE = re.compile(
    r"torch\.distributed\.|accelerate\.|deepspeed\.|llamafactory\.cli|swift\.cli\.main|trl\.cli"
)


@dataclass(frozen=True)
class Options:
    has_references: bool
    is_full_size: bool
    is_confined: bool
    real_ranks: int | None
    minutes: float


@dataclass
class Rehearsal:
    plan: Plan
    reports: list[Report]
    code: int | None  # None if its time ran out

    def model_config(self) -> str | None:
        """Writes the first model's full-size config.json, and returns its path. None if no model was shrunk."""
        for report in self.of_kind("model"):
            file = Path(self.plan.scratch, "config.json")
            file.write_text(json.dumps(report.facts["config"]))
            return str(file)
        return None

    def of_kind(self, kind: Kind) -> list[Report]:
        """Without those that a second rank or trial has repeated."""
        distinct: dict[str, Report] = {}
        for report in self.reports:
            if report.kind == kind:
                distinct.setdefault(report.text, report)
        return list(distinct.values())


def launchable(command: list[str]) -> list[str]:
    program = os.path.basename(command[0])
    if program in _OF_CLUSTERS:
        raise BadOption(f"a rehearsal runs on this machine alone. Give it the command that {program} would start.")
    if shutil.which(command[0]) is None:
        raise BadOption(f"there is no program {command[0]}. Example: zerowatch rehearse -- torchrun train.py")
    rest = [word for word in command[1:] if word != "-u"]
    is_launcher = rest[:1] == ["-m"] and _LAUNCHER_MODULE.match("".join(rest[1:2]))
    if program.startswith("python") and rest and rest[0] != "-c" and not is_launcher:
        return [command[0], "-m", "torch.distributed.run", "--nproc-per-node=0", *rest]
    # torchrun counts this machine's GPUs for these. 0 stands for a number that is not known.
    text = re.sub(r"(--nproc[-_]per[-_]node[=\0])(gpu|auto)(?=\0)", r"\g<1>0", "\0".join(command))
    return text.split("\0")


def _environment(plan: Plan) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if not _NOT_INHERITED.fullmatch(name)}
    variables.setdefault("NPROC_PER_NODE", str(plan.real_ranks or 8))  # for LLaMA-Factory and ms-swift
    has_gpus = len(list(Path("/dev").glob("nvidia[0-9]*"))) >= RANKS
    if not (plan.is_full_size and has_gpus):
        variables |= _ON_CPUS
    variables |= _ALWAYS
    variables[PLAN_VARIABLE] = plan.as_text()
    variables["ZEROWATCH_DIR"] = str(plan.folder("recordings"))
    variables["HF_HUB_CACHE"] = str(plan.folder("hub"))
    return variables


def _confined(command: list[str], plan: Plan, layers: Path) -> list[str]:
    named = [word.rpartition("=")[2] for word in command if "/" in word]
    folders = [os.getcwd(), os.path.expanduser("~"), *(name for name in named if os.path.isabs(name))]
    layers.mkdir()
    return [
        sys.executable,
        "-I",
        "-S",
        sandbox.__file__,
        str(layers),
        str(layers.with_name("scratch")),
        *folders,
        "--",
        *command,
    ]


def _refuse_without_confinement(plan: Plan, layers: Path) -> None:
    test = (
        "import os, sys; sys.exit('no overlay could be mounted' if os.statvfs('/usr').f_flag & "
        "os.statvfs('.').f_flag & os.ST_RDONLY else 0)"
    )
    problem = "this is not Linux"
    if sys.platform == "linux":
        done = subprocess.run(
            _confined([sys.executable, "-I", "-S", "-c", test], plan, layers), capture_output=True, text=True
        )
        if done.returncode == 0:
            return
        problem = done.stderr.strip().rpartition("\n")[2]
    raise CannotRehearse(
        f"this machine does not let zerowatch confine the job ({problem}). It takes Linux 5.13 with user namespaces, "
        "and a TMPDIR on a local disk. With --unconfined the job runs anyway, and can then overwrite your files and "
        "reach the network."
    )


def remove(folder: Path) -> None:
    """An overlay leaves folders that nobody may read, and so can the job."""
    for parent, children, _ in os.walk(folder):
        for child in children:
            if not os.path.islink(path := os.path.join(parent, child)):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


def _subject(report: Report) -> object:
    return report.kind, report.facts["folder"] if report.kind == "fetch" else report.text


def _fetch(plan: Plan, report: Report, seconds: float) -> None:
    name = os.path.basename(report.facts["folder"])
    if "dataset" in report.facts:
        hub.fetch_rows(report.facts["dataset"], plan.folder("rows") / name, seconds)
    else:
        hub.fetch(report.text, plan.folder("hub"), plan.is_full_size, seconds)
    (plan.folder("fetched") / name).touch()


def follow(
    process: subprocess.Popen[bytes], rehearsal: Rehearsal, seconds: float, show: Callable[[Report], None]
) -> None:
    """Until the process ends, or a parent that takes orders waits for the next."""
    plan = rehearsal.plan
    deadline = time.monotonic() + seconds
    while rehearsal.code is None and time.monotonic() < deadline:
        with contextlib.suppress(subprocess.TimeoutExpired):
            rehearsal.code = process.wait(0.1)
        for report in plan.reports()[len(rehearsal.reports) :]:
            is_new = all(_subject(report) != _subject(seen) for seen in rehearsal.reports)
            rehearsal.reports.append(report)
            if is_new:
                show(report)
            if is_new and report.kind == "fetch":
                _fetch(plan, report, max(1, deadline - time.monotonic()))
            if report.kind in ("ready", "done"):
                rehearsal.code = report.facts.get("code", 0)


def end(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    for _ in range(100):  # so that none of them still writes while the scratch folder is removed
        try:
            os.killpg(process.pid, 0)
        except ProcessLookupError:
            return
        time.sleep(0.02)


def start(command: list[str], plan: Plan, layers: Path, variables: dict[str, str]) -> subprocess.Popen[bytes]:
    words = _confined(command, plan, layers) if plan.is_confined else command
    with plan.log.open("wb") as log:
        process = subprocess.Popen(
            words,
            env=_environment(plan) | variables,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    assert process.stdin is not None
    process.stdin.close()
    return process


@contextlib.contextmanager
def prepared(options: Options) -> Iterator[Plan]:
    """A plan whose scratch folder lasts as long as the block. The sandbox's layers go beside that."""
    home = Path(tempfile.mkdtemp(prefix="zerowatch-rehearsal-")).resolve()
    try:
        (home / "scratch").mkdir()
        plan = Plan(
            str(home / "scratch"),
            time.time(),
            time.time() + 60 * options.minutes,
            options.has_references and not options.is_full_size,
            options.is_full_size,
            options.is_confined,
            options.real_ranks,
        )
        hub.link_cache(plan.folder("hub"))
        if options.is_confined:
            _refuse_without_confinement(plan, home / "test")
        yield plan
    finally:
        remove(home)


@contextlib.contextmanager
def rehearsed(command: list[str], options: Options, show: Callable[[Report], None]) -> Iterator[Rehearsal]:
    """The recordings last as long as the block."""
    command = launchable(command)
    with prepared(options) as plan:
        rehearsal = Rehearsal(plan, [], None)
        process = start(command, plan, Path(plan.scratch).with_name("layers"), {})
        try:
            follow(process, rehearsal, 60 * options.minutes, show)
        finally:
            end(process)
        yield rehearsal
