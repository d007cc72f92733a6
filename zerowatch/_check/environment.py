"""What is installed, and whether zerowatch can attach to it. All from files: nothing is imported."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from importlib import metadata, util
from pathlib import Path

from zerowatch._diagnose.findings.finding import Detail, Finding
from zerowatch._format.layout import LIBRARIES
from zerowatch._settings import wants_compiled_core

_ZERO = "runtime/zero"
# probe -> (library, file, the functions that it must define)
HOOK_POINTS = {
    "modules": [
        (
            "deepspeed",
            f"{_ZERO}/parameter_offload.py",
            [f"{when}_sub_module_{way}_function" for when in ("pre", "post") for way in ("forward", "backward")],
        )
    ],
    "coordinator": [
        ("deepspeed", f"{_ZERO}/parameter_offload.py", ["_register_(deepspeed_module|hooks_recursively)", "destroy"]),
        (
            "deepspeed",
            f"{_ZERO}/partitioned_param_coordinator.py",
            ["reset_step", "_invalidate_trace", "release_and_reset_all"],
        ),
    ],
    "engine": [("deepspeed", "runtime/engine.py", ["forward", "backward", "step", "_take_model_step"])],
    "gathers": [("deepspeed", f"{_ZERO}/partition_parameters.py", ["_ensure_availability_of_partitioned_params"])],
    "weights": [
        ("deepspeed", f"{_ZERO}/partition_parameters.py", ["_convert_to_deepspeed_param"]),
        ("torch", "serialization.py", ["save"]),
    ],
    "changes": [
        ("deepspeed", "runtime/engine.py", []),
        ("torch", "nn/modules/module.py", ["register_module_module_registration_hook"]),
    ],
    "trainer": [("transformers", "trainer_callback.py", ["call_event"]), ("transformers", "trainer.py", ["train"])],
    "generation": [("transformers", "generation/utils.py", ["generate", "_has_unfinished_sequences"])],
    "collectives": [("torch", "distributed/distributed_c10d.py", ["_update_default_pg"])],
    "groups": [("torch", "distributed/distributed_c10d.py", ["_new_group_with_tag"])],
    "setup": [("deepspeed", "runtime/engine.py", ["__init__"])],
    "checkpoints": [("deepspeed", "runtime/engine.py", ["save_checkpoint", "load_checkpoint"])],
    "blind-spots": [
        ("deepspeed", f"{_ZERO}/partition_parameters.py", ["register_external_parameter"]),
        ("deepspeed", f"{_ZERO}/utils.py", ["is_builtin_type"]),
    ],
    "accelerate": [("accelerate", "accelerator.py", ["__init__"])],
    "data": [("torch", "utils/data/dataloader.py", ["__next__"])],
}


def installed_versions() -> dict[str, str]:
    versions = {}
    for name in LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def installed_source(library: str, file: str) -> str | None:
    """None if the library is not installed; empty if it has no such file."""
    spec = util.find_spec(library)
    if spec is None or spec.origin is None:
        return None
    path = Path(spec.origin).parent / file
    return path.read_text(errors="replace") if path.is_file() else ""


def probe_problems() -> dict[str, str | None]:
    problems: dict[str, str | None] = dict.fromkeys(HOOK_POINTS)
    for probe, points in HOOK_POINTS.items():
        for library, file, functions in points:
            source = installed_source(library, file)
            missing = [name for name in functions if not re.search(rf"def {name}\(", source or "")]
            if source is None or missing:
                problems[probe] = problems[probe] or (
                    f"no {library}" if source is None else f"{library} has no {missing[0]}"
                )
    return problems


def auto_enable_problem() -> Finding | None:
    code = "import sys; sys.exit('zerowatch._boot' not in sys.modules)"
    if not subprocess.run(
        [sys.executable, "-c", code], env={**os.environ, "ZEROWATCH": "1"}, capture_output=True
    ).returncode:
        return None
    return Finding(
        "ZEROWATCH=1 has no effect in this environment",
        severity="warning",
        evidence=[f"{sys.executable} does not run zerowatch's start-up hook, zerowatch_boot.pth."],
        fix="install zerowatch into this environment with pip (not with --target or PYTHONPATH); or use "
        "ZeroWatchCallback or zerowatch.install()",
    )


def describe(versions: Mapping[str, str], works: bool, is_the_subject: bool) -> list[str]:
    """Beside a job's files, what is in order here is a detail."""
    in_order = str if is_the_subject else Detail
    by_problem: dict[str | None, list[str]] = {}
    for probe, problem in probe_problems().items():
        by_problem.setdefault(problem, []).append(probe)
    lines = ["no training library is installed; --assume trl==0.25.1 checks for versions that are elsewhere"]
    if versions:
        lines = [f"versions checked: {', '.join(' '.join(pair) for pair in versions.items())}"]
    if works:
        lines.append(in_order("ZEROWATCH=1 works in this environment"))
    if util.find_spec("zerowatch._record.core.compiled") and wants_compiled_core():
        lines.append(in_order("events will be recorded by the compiled path"))
    else:
        lines.append("events will be recorded by the Python path, which costs more than the compiled one")
    for problem, probes in by_problem.items():
        if problem is None:
            lines.append(Detail(f"probes that will attach: {', '.join(probes)}"))
        else:
            line = f"probes that will not attach ({problem}): {', '.join(probes)}"
            lines.append(line if "torch" in installed_versions() else in_order(line))
    return lines
