"""What stands behind a run's findings, as plain lines: tracebacks, source and settings. The reports share these."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from zerowatch._compare.configuration import configuration, flat
from zerowatch._diagnose.analysis import Analysis
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import rank_list
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._output.terminal import short_path
from zerowatch._read.sources import Sources
from zerowatch._source import COMMIT

_MOST_TRACEBACKS = 4
_LAST_FRAMES = 12
_REACH_IN_HELPERS = 12
_LONGEST_MESSAGE = 2000
_PLUMBING = ("torch.nn.modules.module", "torch.utils._contextlib", "deepspeed.utils.nvtx")
_TRAINER_SETTINGS = (
    "learning_rate", "per_device_train_batch_size", "gradient_accumulation_steps", "max_steps", "max_grad_norm", "bf16",
    "fp16", "gradient_checkpointing", "max_length", "max_completion_length", "num_generations", "beta", "use_vllm",
)  # fmt: skip
_ADAPTER_SETTINGS = ("peft_type", "lora_r", "lora_alpha", "target_modules", "modules_to_save")


def _traceback(failure: Failure, sources: Sources) -> list[str]:
    """All of the user's frames, and the last few of the libraries'."""
    lines = [f"{rank_list(failure.ranks).capitalize()}, most recent call last:"]
    frames = [frame for frame in failure.frames if frame.library not in _PLUMBING]
    for number, frame in enumerate(frames):
        if not frame.library or number >= len(frames) - _LAST_FRAMES:
            lines.append(f'  File "{short_path(frame.file, None)}", line {frame.line}, in {frame.function}')
            lines += [f"    {text.strip()}" for text in sources.around(frame.file, frame.line).values()]
        elif lines[-1] != "  ...":
            lines.append("  ...")
    return lines + f"{failure.note.type}: {failure.message[:_LONGEST_MESSAGE]}".splitlines()


def tracebacks(analysis: Analysis, sources: Sources) -> list[list[str]]:
    """One for each different error of a rank's own."""
    failures = analysis.case.own_failures or analysis.case.failures[:1]
    return [_traceback(failure, sources) for failure in failures[:_MOST_TRACEBACKS]]


def excerpts(findings: list[Finding], sources: Sources, directory: str | None, reach: int) -> list[list[str]]:
    """For each file, its name and then the lines around every site in it. A site's own line has a mark."""
    marked: dict[str, set[int]] = {}
    for frame in (frame for finding in findings for site in finding.sites for frame in site.frames[:3]):
        marked.setdefault(frame.file, set()).add(frame.line)
    scripts = {site.frames[-1].file for finding in findings for site in finding.sites if site.frames}
    found = []
    for file, numbers in marked.items():
        own_reach = reach if file in scripts else min(reach, _REACH_IN_HELPERS)
        texts = {number: text for line in numbers for number, text in sources.around(file, line, own_reach).items()}
        lines = [short_path(file, directory)]
        for number in sorted(texts):
            if len(lines) > 1 and number - 1 not in texts:
                lines.append("  ...")
            lines.append(f"{'>' if number in numbers else ' '}{number:>4} | {texts[number]}")
        if texts:
            found.append(lines)
    return found


def _chosen(values: dict[str, Any], names: tuple[str, ...], mentioned: str) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in names or ("_" in name and name in mentioned)}


def settings(analysis: Analysis) -> Iterator[tuple[str, str]]:
    """Each subject with its text. Of a trainer's many arguments, the usual ones and those that a finding names."""
    found = configuration(analysis.run.first)
    mentioned = " ".join(f"{each.summary} {each.fix} {each.evidence}" for each in analysis.diagnosis.findings)
    sections = {
        "job": found["job"] | {COMMIT: found["source"].get(COMMIT)},
        "model": _chosen(found["model"], ("name", "class", "elements", "trainable_elements", "dtypes"), ""),
        "adapter": _chosen(found["peft"], _ADAPTER_SETTINGS, mentioned) if found["peft"].keys() > {"peft_type"} else {},
        "data": _chosen(found["data"], ("rows",), ""),
        "trainer": _chosen(found["trainer"], _TRAINER_SETTINGS, mentioned),
        "DeepSpeed": dict(flat(found["deepspeed"])),
        "releases": found["versions"],
    }
    for subject, values in sections.items():
        texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in values.items()}
        if pairs := [f"{name}={text}" for name, text in texts.items() if values[name] is not None]:
            yield subject, ", ".join(pairs)
