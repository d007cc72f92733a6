"""Reads the loss and the gradient norm from a trainer's lines, and fp16's overflows."""

from __future__ import annotations

import re
from dataclasses import dataclass

from zerowatch._logs.cleaning import Line
from zerowatch._logs.progress import Progress

_VALUE = r"""['"]? ?[:=] {0,8}(?:tensor\()?['"]?([-+]?(?:nan|inf|\d{1,20}\.?\d{0,20}(?:e[-+]?\d{1,3})?))(?![\w.])"""
_LOSS = re.compile(rf"(?<![\w/.-])(?:train[_/])?loss{_VALUE}", re.IGNORECASE)
_NORM = re.compile(rf"grad[_ ]norm{_VALUE}", re.IGNORECASE)
_STEP = re.compile(r"""(?<![\w/])(?:global_|current_)?steps?['"]?[ :=]{1,3}(\d{1,9})""", re.IGNORECASE)
_OVERFLOW = re.compile(r"OVERFLOW! .{0,40}Attempted loss scale: (\d{1,20})")
_OF_RL = re.compile("reward|kl|clip_ratio|advantage")
_SUMMARY = re.compile("train_runtime|eval_runtime")


@dataclass(slots=True)
class Metric:
    loss: float
    norm: float | None
    step: int | None
    is_rl: bool  # its loss may rightly be zero


@dataclass
class Overflows:
    """In a row, with which a log stops."""

    count: int
    first_scale: int
    last_scale: int


def find_metrics(lines: list[Line], progress: Progress) -> list[Metric]:
    metrics = []
    for number, line in enumerate(lines):
        losses = list(_LOSS.finditer(line.text)) if "oss" in line.text else []
        ends = [*(loss.start() for loss in losses[1:]), len(line.text)]
        for loss, end in zip(losses, ends, strict=False):  # several, in a paste that lost its line breaks
            text = line.text[loss.start() if len(losses) > 1 else max(0, loss.start() - 1000) : end][:2000]
            if _SUMMARY.search(line.text, max(0, loss.start() - 150), loss.start()):
                continue
            norm, step = _NORM.search(text), _STEP.search(text)
            at = int(step[1]) if step else progress.at(number).step
            metrics.append(Metric(float(loss[1]), float(norm[1]) if norm else None, at, bool(_OF_RL.search(text))))
    return metrics


def closing_overflows(lines: list[Line]) -> Overflows | None:
    scales = []
    for line in reversed(lines):
        if found := _OVERFLOW.search(line.text):
            scales.append(int(found[1]))
        elif line.text.strip() and not line.is_bar and not (scales and _LOSS.search(line.text)):
            break
    return Overflows(len(scales), scales[-1], scales[0]) if scales else None
