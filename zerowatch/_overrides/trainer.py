"""Compresses a Trainer's schedule to a few steps, which meet what the real ones would: no less, and no more."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import sys
from dataclasses import asdict
from typing import Any

from zerowatch._format.rehearsal import RANKS
from zerowatch._known.schedule import Schedule
from zerowatch._overrides import rows
from zerowatch._overrides.trial import answer, current, on_import, override, own_work, reached, report

_REAL = "_zerowatch_real"
_AT_MOST = {
    "per_device_train_batch_size": 2,
    "per_device_eval_batch_size": 2,
    "gradient_accumulation_steps": 2,  # never 1 for 2, or 2 for 1: faults of ZeRO-3 hang on that
    "steps_per_generation": 2,
    "num_generations": 2,
    "num_generations_eval": 2,
    "max_completion_length": 8,
    "max_new_tokens": 8,
    "generation_max_length": 16,
    "dataloader_num_workers": 1,
    "dataset_num_proc": 1,
    "vllm_tensor_parallel_size": RANKS,
    "warmup_steps": 0,
    "warmup_ratio": 0,
    "logging_steps": 1,
}
_OFF = {
    "push_to_hub": False,
    "hub_strategy": "end",
    "report_to": "none",
    "save_total_limit": None,
    "generation_batch_size": None,
}
_OFF_WITHOUT_GPUS = {"tf32": None, "dataloader_pin_memory": False, "ddp_backend": None}
_REPLACED = {
    "precompute_ref_log_probs": "precomputed log-probabilities by a reference model",
    "torch_compile": "torch.compile by eager mode",
    "use_liger_kernel": "Liger's kernels by the model's own code",
    "use_liger_loss": "Liger's kernels by the model's own code",
}
SET_HERE = {*_AT_MOST, *_OFF, *_OFF_WITHOUT_GPUS, *_REPLACED} - {"gradient_accumulation_steps"}
_OFF_IN_REFERENCES = ("bf16", "fp16", "bf16_full_eval", "fp16_full_eval", "mask_truncated_completions")
_LEAST_RATE = 1e-3  # or four steps would move the weights by less than the comparisons allow
_MOST_SHOWN_TOKENS = 400
_outputs = itertools.count()


def _has_uneven_groups(given: dict[str, Any]) -> bool:
    if "steps_per_generation" not in given or not given.get("num_generations"):
        return False
    steps = given["steps_per_generation"] or given["gradient_accumulation_steps"]
    batch = given["generation_batch_size"] or given["per_device_train_batch_size"] * current().real_ranks * steps
    return bool(batch % given["num_generations"])


def _edit_for_cpus(args: Any) -> None:
    given = vars(args)
    given.update(_OFF_WITHOUT_GPUS)
    for name, text in _REPLACED.items():
        if given.get(name):
            report("replaced", text)
            given[name] = False
    optimizer = str(getattr(args.optim, "value", args.optim))
    if "adamw" in optimizer and optimizer != "adamw_torch":
        args.optim = "adamw_torch"


@own_work("shortening the trainer's arguments")
def _edit_arguments(args: Any) -> None:
    given = vars(args)
    given[_REAL] = {name: given.get(name) for name in (*_AT_MOST, "learning_rate", "report_to")}
    if _has_uneven_groups(given):
        type(args).world_size = current().real_ranks  # so that TRL refuses them here, in its own words
        return
    for name, limit in _AT_MOST.items():
        if type(given.get(name)) in (int, float):
            given[name] = min(given[name], limit)
    given.update({name: value for name, value in _OFF.items() if name in given})
    if given.get("packing") and given.get("max_length"):
        args.max_length = min(args.max_length, rows.most_tokens())
    if isinstance(args.deepspeed, str) and os.path.isfile(args.deepspeed):
        report("config", args.deepspeed)
    if not current().plan.is_confined:
        args.output_dir = str(current().plan.folder("output"))
    if current().condition:
        given.update({name: False for name in _OFF_IN_REFERENCES if name in given})
        args.learning_rate = max(args.learning_rate, _LEAST_RATE)
        args.output_dir = str(current().plan.folder(f"output-{current().condition}-{next(_outputs)}"))
        args.gradient_accumulation_steps *= RANKS if current().condition == "split" else 1
    if os.environ.get("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "").isdecimal():
        os.environ["ACCELERATE_GRADIENT_ACCUMULATION_STEPS"] = str(args.gradient_accumulation_steps)
    if not sys.modules["torch"].cuda.is_available():
        _edit_for_cpus(args)


@on_import("transformers.training_args")
def _arguments(module: Any) -> None:
    @override(module.TrainingArguments, "__post_init__")
    def _(original: Any, args: Any) -> None:
        if _REAL not in vars(args):
            _edit_arguments(args)
        original(args)


@on_import("transformers.integrations.deepspeed")
def _batch_settings(module: Any) -> None:
    @override(module.HfTrainerDeepSpeedConfig, "trainer_config_process")
    def _(original: Any, config: Any, args: Any, *rest: Any, **kwargs: Any) -> None:
        """A number that agreed with the real arguments must agree with the smaller ones. Any other is a fault."""
        real = vars(args).get(_REAL)
        if real:
            micro = real["per_device_train_batch_size"]
            accumulation = real["gradient_accumulation_steps"]
            agreed = {
                "train_micro_batch_size_per_gpu": micro,
                "gradient_accumulation_steps": accumulation,
                "train_batch_size": micro * accumulation * current().real_ranks,
            }
            config.config.update({key: "auto" for key, value in agreed.items() if config.config.get(key) == value})
            if config.get_value("optimizer.params.lr") == real["learning_rate"]:
                config.config["optimizer"]["params"]["lr"] = "auto"
            if config.get_value("scheduler.params.warmup_max_lr") == real["learning_rate"]:
                config.config["scheduler"]["params"]["warmup_max_lr"] = "auto"
        original(config, args, *rest, **kwargs)

    @override(module.HfTrainerDeepSpeedConfig, "trainer_config_finalize")
    def _(original: Any, config: Any, *args: Any, **kwargs: Any) -> None:
        schedule = config.get_value("scheduler.params") or {}
        schedule.update({key: "auto" for key in ("warmup_num_steps", "total_num_steps") if key in schedule})
        original(config, *args, **kwargs)
        if schedule.get("warmup_num_steps") == 0:
            schedule["warmup_num_steps"] = 1


def _real_schedule(trainer: Any) -> Schedule:
    args = trainer.args
    real = vars(args)[_REAL]
    batches = None
    if hasattr(trainer.train_dataset, "__len__"):
        samples = len(trainer.train_dataset) * (real["num_generations"] or 1)
        share = samples / (real["per_device_train_batch_size"] * current().real_ranks)
        batches = max(1, math.floor(share) if args.dataloader_drop_last else math.ceil(share))
    return Schedule.of(batches, real["gradient_accumulation_steps"], args.num_train_epochs, args.max_steps)


def _interval(steps: float, real: Schedule, small: Schedule) -> int:
    """What the real job never comes to, the rehearsal does not come to either."""
    return min(2, small.steps) if steps <= real.steps else small.steps + 1


@own_work("shortening the schedule")
def _compress(trainer: Any) -> None:
    args = trainer.args
    real = _real_schedule(trainer)
    small = real.compressed()
    if small.batches and real.batches and small.batches < (least := min(current().plan.least_batches, real.batches)):
        small = small.stretched(least)
    per_batch = args.per_device_train_batch_size * RANKS / (vars(args).get("num_generations") or 1)
    if small.batches:
        trainer.train_dataset = rows.cut(trainer.train_dataset, math.ceil(small.batches * per_batch))
    args.max_steps = small.steps
    args.eval_delay = 0
    for name in ("eval_steps", "save_steps", "ref_model_sync_steps"):
        if getattr(args, name, None):
            setattr(args, name, _interval(getattr(args, name), real, small))
    report(
        "schedule",
        real=asdict(real),
        small=asdict(small),
        has_adapter=hasattr(trainer.model, "peft_config"),
        generates=hasattr(args, "max_completion_length") and hasattr(args, "temperature"),
    )


def _callback() -> Any:
    class Stages(sys.modules["transformers"].TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            reached("steps")
            if current().resume_from:
                report("stage", "resume")
                control.should_training_stop = True

        def on_epoch_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
            if state.epoch and state.epoch >= 1:
                reached("epoch")

        def on_evaluate(self, *_: Any, **__: Any) -> None:
            reached("evaluation")

        def on_save(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
            folder = os.path.abspath(os.path.join(args.output_dir, f"checkpoint-{state.global_step}"))
            can_resume = (
                not (args.save_only_model or (args.ignore_data_skip and current().condition))
                and state.global_step < state.max_steps
            )
            reached("checkpoint", resumable=folder if can_resume else None)

    return Stages()


def _show_batch(trainer: Any, inputs: Any) -> None:
    tokenizer: Any = getattr(trainer, "processing_class", None) or getattr(trainer.data_collator, "tokenizer", None)
    tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
    if not hasattr(inputs, "keys") or not {"input_ids", "labels"} <= set(inputs) or not hasattr(tokenizer, "decode"):
        return
    ids = inputs["input_ids"]
    if ids.dim() != 2 or ids.shape != inputs["labels"].shape:
        return
    runs: list[tuple[bool, list[int]]] = []
    for token, label in zip(ids[0, :_MOST_SHOWN_TOKENS].tolist(), inputs["labels"][0].tolist(), strict=False):
        if not runs or runs[-1][0] != (label != -100):
            runs.append((label != -100, []))
        runs[-1][1].append(token)
    report("batch", runs=[(counts, tokenizer.decode(tokens)) for counts, tokens in runs])


@on_import("transformers.trainer")
def _trainer(module: Any) -> None:
    trial = current()
    answer(module.Trainer, "push_to_hub")
    answer(module.Trainer, "init_hf_repo")

    @override(module.Trainer, "__init__")
    def _(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> None:
        trial.has_trainer = True
        original(trainer, *args, **kwargs)
        trainer.add_callback(_callback())

    @override(module.Trainer, "train")
    def _(original: Any, trainer: Any, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        if resume_from_checkpoint and not trial.plan.is_full_size and not _is_saved_here(resume_from_checkpoint):
            report("skipped", "the resume from your own checkpoint, which does not fit the miniature")
            resume_from_checkpoint = None
        _compress(trainer)
        if "wandb" in str(vars(trainer.args)[_REAL]["report_to"]) and trainer.is_world_process_zero():
            on_import("wandb")(lambda wandb: wandb.run or wandb.init(mode="disabled"))  # for the job's own wandb.log
        result = original(trainer, trial.resume_from or resume_from_checkpoint, *args, **kwargs)
        if trial.resume_from:
            sys.exit(0)
        return result

    @override(module.Trainer, "get_eval_dataloader")
    def _(original: Any, trainer: Any, eval_dataset: Any = None) -> Any:
        count = trainer.args.per_device_eval_batch_size * RANKS + 1
        if eval_dataset is not None and not isinstance(eval_dataset, str):
            return original(trainer, rows.cut(eval_dataset, count))
        if trainer.eval_dataset is not None:
            trainer.eval_dataset = rows.cut(trainer.eval_dataset, count)
        return original(trainer, eval_dataset)

    @override(module.Trainer, "get_test_dataloader")
    def _(original: Any, trainer: Any, test_dataset: Any) -> Any:
        report("skipped", "predictions for more than a few rows", changes_sizes=True)
        return original(trainer, rows.cut(test_dataset, trainer.args.per_device_eval_batch_size * RANKS + 1))

    @override(module.Trainer, "training_step")
    def _(original: Any, trainer: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if trainer.state.global_step == 0 and trainer.args.process_index == 0:
            with contextlib.suppress(Exception):  # the job meets a bad token itself, at its own line
                _show_batch(trainer, inputs)
        return original(trainer, model, inputs, *args, **kwargs)

    @override(module.Trainer, "save_model")
    def _(original: Any, trainer: Any, output_dir: Any = None, _internal_call: bool = False) -> None:
        original(trainer, output_dir, _internal_call)
        if not _internal_call:
            reached("save", folder=os.path.abspath(output_dir or trainer.args.output_dir))


def _is_saved_here(checkpoint: Any) -> bool:
    return checkpoint is not True and os.path.isdir(checkpoint) and os.stat(checkpoint).st_mtime >= current().began


@on_import("transformers.generation.utils")
def _generation(module: Any) -> None:
    @override(module.GenerationMixin, "generate")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        for name in ("max_new_tokens", "min_new_tokens"):
            if kwargs.get(name):
                kwargs[name] = min(kwargs[name], _AT_MOST["max_new_tokens"])
        output = original(*args, **kwargs)
        reached("generation")
        return output
