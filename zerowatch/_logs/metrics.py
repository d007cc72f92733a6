"""Reads the loss and the gradient norm from a trainer's lines, and fp16's overflows."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from zerowatch._logs.cleaning import Line
from zerowatch._logs.progress import Progress

_VALUE = r"""['"]? ?[:=] {0,8}(?:tensor\()?['"]?([-+]?(?:nan|inf|\d{1,20}\.?\d{0,20}(?:e[-+]?\d{1,3})?))(?![\w.])"""
_LOSS = re.compile(rf"(?<![\w/.-])(?:train[_/])?loss{_VALUE}", re.IGNORECASE)
_NORM = re.compile(rf"(?<![a-z_])grad[_ ]norm{_VALUE}", re.IGNORECASE)
_STEP = re.compile(r"""(?<![\w/])(?:global_|current_)?steps?['"]?[ :=]{1,3}(\d{1,9})""", re.IGNORECASE)
_OVERFLOW = re.compile(r"OVERFLOW! .{0,40}Attempted loss scale: (\d{1,20})")
_OF_RL = re.compile(r"reward|\bkl\b|clip_ratio|advantage")
_NOT_OF_A_STEP = re.compile(r"(_runtime.*|\b(val|valid|validation|eval|test|best|min|final)\b.{0,12})$", re.IGNORECASE)
_SUMMARY = re.compile(r"train_loss +=")
_SKIPPED_IN_MEGATRON = re.compile(r"iteration +(\d{1,9})/.* loss scale: 1\.0 \| grad norm: nan")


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
    metrics: list[Metric] = []
    is_rl = False  # once a reward is mentioned among the metrics
    for number, line in enumerate(lines):
        is_rl = is_rl or bool((metrics or "oss" in line.text) and _OF_RL.search(line.text, 0, 20_000))
        if "grad norm: nan" in line.text and (skipped := _SKIPPED_IN_MEGATRON.search(line.text[:2000])):
            metrics.append(Metric(math.nan, math.nan, int(skipped[1]), is_rl))
            continue
        losses = list(_LOSS.finditer(line.text)) if "oss" in line.text else []
        ends = [*(loss.start() for loss in losses[1:]), len(line.text)]
        for loss, end in zip(losses, ends, strict=False):  # several, in a paste that lost its line breaks
            text = line.text[loss.start() if len(losses) > 1 else max(0, loss.start() - 1000) : end][:2000]
            if _NOT_OF_A_STEP.search(line.text[max(0, loss.start() - 150) : loss.start()]) or _SUMMARY.match(loss[0]):
                continue
            norm = _NORM.search(text)
            step = _STEP.search(text)
            at = int(step[1]) if step else progress.at(number).step
            metrics.append(Metric(float(loss[1]), float(norm[1]) if norm else None, at, is_rl))
    return metrics


def closing_overflows(lines: list[Line]) -> Overflows | None:
    scales = []
    for line in reversed(lines):
        if found := _OVERFLOW.search(line.text):
            scales.append(int(found[1]))
        elif line.text.strip() and not line.is_bar and not (scales and _LOSS.search(line.text)):
            break
    return Overflows(len(scales), scales[-1], scales[0]) if scales else None
