"""The changes that a search can try on a job, from what that reported of itself, and what each would cost."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from zerowatch._check.model_sizes import read_model_sizes
from zerowatch._diagnose.findings.wording import amount
from zerowatch._errors import UnreadableInput
from zerowatch._experiment.running import Rehearsal
from zerowatch._known.advice import REENTRANT, WITHOUT_INIT, Change, ChangeKind

THRESHOLD = "zero_optimization.stage3_param_persistence_threshold"
WITHOUT_ZERO3 = (Change("deepspeed", "zero_optimization.stage", 2), WITHOUT_INIT)
# These only hide a fault: fewer steps, other rows, a stage left out, no ZeRO-3. Or the job cannot do without them.
_NO_CURE = re.compile(
    r"^(max_steps|num_train_epochs|do_\w+|deepspeed|optimizer|config|task_type|zero_allow_untested_optimizer)$|\.stage$"
    r"|^(eval|evaluation|save)_(strategy|steps|delay|only_model)|on_model_save|resume_from|data_skip|_dir$"
    r"|batch_size|seed|shuffle|sampling_strategy|drop_last|_length$|truncat|^dataset_|name_or_path|^accelerator_config"
)
_ONLY_SHOWN = re.compile(
    r"(^|[._])(log|logging|tqdm|print|run_name|wall_clock|dump|tensorboard|wandb|profiler)([._]|$)"
)
_MEMORY_OR_SPEED = re.compile(
    r"^zero_optimization\.(?!zero_quantized)|checkpoint|^ds3_|^dataloader_|offload|use_cache|attn_impl|vllm|zero.*[Ii]nit"
)
_IN_ELEMENTS = re.compile(r"bucket_size|reuse_distance|live_parameters|sub_group_size|model_persistence")
_ADAM_BYTES = 12
_MARGIN = 4  # an adapter's real size is a guess, which takes an MLP to be twice as wide as the model


class Cost(NamedTuple):
    rank: Literal[0, 1, 2]  # nothing; memory or speed; what is learnt
    text: str


def can_cure(change: Change) -> bool:
    if change.name == "eval_on_start":
        return change.value is True
    return change.kind != "code" and (change.kind in ("release", "leaf") or not _NO_CURE.search(change.name))


def describe(change: Change) -> str:
    if change.kind == "release":
        return f"{change.name}{change.value}"
    if change.kind == "leaf":
        return f"{change.name} {'as' if change.value else 'no longer'} a leaf module"
    if change == WITHOUT_INIT:
        return "without zero.Init"
    name = change.name.removeprefix("zero_optimization.")
    if change.value is None:
        return f"without {name}"
    return f"{name}={json.dumps(change.value) if change.kind == 'deepspeed' else repr(change.value)}"


@dataclass
class Choices:
    rehearsal: Rehearsal

    def all_of(self, topic: str) -> list[dict[str, Any]]:
        return [report.facts for report in self.rehearsal.of_kind("choices") if report.text.split()[0] == topic]

    def of(self, topic: str) -> dict[str, Any]:
        """The first. Empty if the job never came to it."""
        return next(iter(self.all_of(topic)), {})

    def _deepspeed(self) -> dict[str, Any]:
        views = self.all_of("deepspeed")
        if written := next((view["others"] for view in views if view["is_as_written"]), None):
            of_the_trainer = ("gradient_accumulation_steps", "gradient_clipping") if self.of("trainer") else ()
            return {name: other for name, other in written.items() if name not in of_the_trainer}
        return {name: other for view in views if not view["is_as_written"] for name, other in view["others"].items()}

    def own(self) -> list[Change]:
        """Each setting that is not at its default, put back."""
        kinds: tuple[ChangeKind, ...] = ("trainer", "model", "peft")
        changes = [Change("deepspeed", name, other) for name, other in self._deepspeed().items()]
        changes += [Change(kind, *pair) for kind in kinds for pair in self.of(kind).get("others", {}).items()]
        changes += [Change("leaf", name, False) for name in self.of("modules").get("leaves", ())]
        # Only a Trainer's epoch can be made to keep its rows, when the accumulation changes.
        has_epoch = any(report.facts["small"]["batches"] for report in self.rehearsal.of_kind("schedule"))
        return [
            each for each in changes if can_cure(each) and (has_epoch or each.name != "gradient_accumulation_steps")
        ]

    def carries_over(self, change: Change) -> bool:
        """Any bucket but an empty one holds all of a miniature, and only a part of the real model."""
        return not (self.rehearsal.of_kind("model") and change.value != 0 and _IN_ELEMENTS.search(change.name))

    def applies(self, change: Change) -> bool:
        """Whether the job has the place at which that change is made."""
        if change == WITHOUT_INIT:
            return bool(self.of("init"))
        if change.kind == "trainer" and change.value is False:
            return change.name in self.of("trainer").get("switches", ())
        return change.kind not in ("trainer", "peft", "model") or bool(self.of(change.kind))

    def switches(self) -> Iterator[Change]:
        """ZeRO-3's own, whether or not the job has set them."""
        trainer = [Change("trainer", name, False) for name in ("ds3_gather_for_generation", "gradient_checkpointing")]
        yield from filter(self.applies, (WITHOUT_INIT, *trainer))
        if checkpoint := self.of("checkpoint"):
            other = not checkpoint["is_reentrant"]
            is_the_trainers = self.applies(trainer[1]) and not checkpoint["line"]
            yield (
                Change("trainer", "gradient_checkpointing_kwargs.use_reentrant", other)
                if is_the_trainers
                else Change("call", REENTRANT, other)
            )
        if self.of("modules"):
            for name in ("prefetch_bucket_size", "max_reuse_distance", "param_persistence_threshold"):
                if not any(f"stage3_{name}" in view["zeros"] for view in self.all_of("deepspeed")):
                    yield Change("deepspeed", f"zero_optimization.stage3_{name}", 0)

    def leaves(self) -> list[Change]:
        """The smallest first."""
        modules = self.of("modules")
        classes = modules.get("classes", {})
        return [
            Change("leaf", name, True) for name in sorted(classes, key=classes.get) if name not in modules["leaves"]
        ]

    def _seen_weights(self) -> list[int]:
        return [size for size, count in self.of("modules").get("sizes", ()) for _ in range(count)]

    @functools.cached_property
    def _weights(self) -> list[int]:
        """The elements of each weight of the real model. Empty if they are not known."""
        file = self.rehearsal.model_config()
        try:
            return read_model_sizes(file).weights if file else self._seen_weights()
        except UnreadableInput:
            return []

    def thresholds(self) -> list[Change]:
        """The lowest first. To keep most of the model whole would be to leave ZeRO-3."""
        sizes = sorted(self.of("modules").get("sizes", ()))
        weights = self._weights or self._seen_weights()
        guessed = self.of("modules").get("guessed", ())
        safe = {size for size, _ in sizes if not any(guess <= size < _MARGIN * guess for guess in guessed)}
        steps = sorted(safe | {_MARGIN * guess for guess in guessed})
        fitting = [size for size in steps if 2 * sum(each for each in weights if each <= size) <= sum(weights)]
        return [Change("deepspeed", THRESHOLD, size) for size in fitting]

    def _memory(self, change: Change) -> tuple[str, float] | None:
        weights = self._weights
        width = self.of("modules").get("width", 2)
        share = sum(weights) / self.rehearsal.of_kind("launch")[0].facts["ranks"]
        if change == WITHOUT_INIT:
            return "Each rank then loads the whole model first", sum(weights) * width
        if change.kind == "leaf" and change.value:
            elements = self.of("modules")["classes"].get(change.name, 0)
            return "All weights of such a module are then gathered at once", elements * width
        if change.name == THRESHOLD and isinstance(change.value, int) and change.value:
            elements = sum(size for size in weights if size <= change.value)
            return "Each rank then keeps all weights up to that size whole", elements * width
        if change.name.endswith("offload_param.device"):
            return "Each GPU then holds its share of the weights", share * width
        if change.name.endswith("offload_optimizer.device"):
            state = 0 if self.of("peft") else share * _ADAM_BYTES
            return "Each GPU then holds its share of the optimizer's state", state
        return None

    def cost(self, change: Change) -> Cost:
        if change.kind == "release" or _ONLY_SHOWN.search(change.name):
            return Cost(0, "")
        if memory := self._memory(change):
            text, size = memory
            return Cost(1, f"{text}: {amount(size)}." if size else f"{text}.")
        if change.kind in ("leaf", "variable") or _MEMORY_OR_SPEED.search(change.name):
            return Cost(1, "It may cost memory or speed.")
        return Cost(2, "It may change what the model learns.")
