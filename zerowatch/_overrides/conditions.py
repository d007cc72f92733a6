"""What makes two runs of a job comparable, and the one condition in which each differs. Importing applies it."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import random
import sys
import zlib
from collections.abc import Iterator
from typing import Any

from zerowatch._overrides import fingerprinting, models
from zerowatch._overrides.trial import current, give_up, on_import, override

torch: Any = sys.modules["torch"]
_IS_UNSHARDED = current().condition == "unsharded"
_OF_HALF_PRECISION = ("bf16", "bfloat16", "fp16", "amp", "torch_autocast")


def _widened(value: Any) -> Any:
    return torch.float32 if value is torch.bfloat16 or value is torch.float16 else value


def _in_float32(original: Any, *args: Any, **kwargs: Any) -> Any:
    return original(*map(_widened, args), **{name: _widened(value) for name, value in kwargs.items()})


def _seed(number: int) -> None:
    random.seed(number)
    torch.default_generator.manual_seed(number)
    sys.modules["numpy"].random.seed(number % 2**32)


@contextlib.contextmanager
def _seeded(number: int) -> Iterator[None]:
    numpy_random = sys.modules["numpy"].random
    states = random.getstate(), torch.get_rng_state(), numpy_random.get_state()
    _seed(number)
    try:
        yield
    finally:
        random.setstate(states[0])
        torch.set_rng_state(states[1])
        numpy_random.set_state(states[2])


def _then_reseed(original: Any, *args: Any, **kwargs: Any) -> Any:
    """zero.Init draws other amounts of random numbers, which would shift all later draws."""
    result = original(*args, **kwargs)
    torch.default_generator.manual_seed(torch.initial_seed())
    return result


def _edit(config: dict[str, Any]) -> None:
    for key in _OF_HALF_PRECISION:
        if key in config:
            config[key] = {"enabled": False}
    for key in ("data_types", "communication_data_type"):
        config.pop(key, None)
    zero = config.get("zero_optimization")
    if _IS_UNSHARDED and isinstance(zero, dict):
        zero["stage"] = 0
        for key in ("offload_optimizer", "offload_param", "zero_hpz_partition_size", "mics_shard_size"):
            zero.pop(key, None)


@on_import("torch")
def _torch(_: Any) -> None:
    _seed(1 + int(os.environ.get("RANK", 0)))  # the ranks of a job that sets no seed differ too
    for name in (
        "tensor",
        "as_tensor",
        "zeros",
        "ones",
        "empty",
        "full",
        "rand",
        "randn",
        "arange",
        "set_default_dtype",
    ):
        override(torch, name)(_in_float32)
    for owner in (torch.Tensor, torch.nn.Module):
        override(owner, "to")(_in_float32)
        owner.bfloat16 = owner.half = lambda self: self.float()
    override(torch.nn.functional, "dropout")(lambda _, input, *__, **___: input)

    @override(torch.nn.functional, "scaled_dot_product_attention")
    def _attention(original: Any, *args: Any, **kwargs: Any) -> Any:
        kwargs.pop("dropout_p", None)
        return original(*args, **kwargs)

    @override(torch.autocast, "__init__")
    def _autocast(original: Any, autocast: Any, *_: Any, **__: Any) -> None:
        original(autocast, "cpu", enabled=False)

    @override(torch.utils.data._utils.fetch._MapDatasetFetcher, "fetch")
    def _fetch(original: Any, fetcher: Any, rows: Any) -> Any:
        """A collator that masks at random must give the same batch after a resume."""
        with _seeded(zlib.crc32(repr(rows).encode())):
            return original(fetcher, rows)


def _gather_nothing(zero: Any) -> None:
    """At stage 0 there is nothing to gather, but what one rank writes must still reach the others."""

    @override(zero.GatheredParameters, "__init__")
    def _(
        original: Any,
        context: Any,
        params: Any,
        modifier_rank: Any = None,
        fwd_module: Any = None,
        enabled: bool = True,
    ) -> None:
        original(context, [], enabled=False)
        weights = [params] if isinstance(params, torch.Tensor) else params
        context.written = list(weights or ()) if enabled and modifier_rank is not None else []
        context.writer = modifier_rank

    @override(zero.GatheredParameters, "__exit__")
    def _(original: Any, context: Any, *error: Any) -> None:
        for weight in context.written if torch.distributed.is_initialized() else ():
            if weight is not None:
                torch.distributed.broadcast(weight.data, context.writer)


def _read_whole_weights(utils: Any) -> None:
    """At stage 0 these return None, and a script would quietly do something else."""
    for name in [name for name in vars(utils) if name.startswith("safe_")]:
        setattr(utils, name, functools.partial(lambda name, *_, **__: give_up(f"{name} needs ZeRO"), name))
    utils.safe_get_full_grad = lambda weight: None if weight.grad is None else weight.grad.clone()
    utils.safe_get_full_fp32_param = lambda weight: weight.detach().clone()
    utils.safe_set_full_grad = lambda weight, value: weight.grad.copy_(value)
    utils.safe_set_full_fp32_param = lambda weight, value: weight.data.copy_(value)


@on_import("deepspeed")
def _deepspeed(deepspeed: Any) -> None:
    engine_class = deepspeed.DeepSpeedEngine
    fingerprinting.watch(engine_class)
    override(engine_class, "__init__")(_then_reseed)
    override(deepspeed.zero.Init, "__exit__")(_then_reseed)

    @override(deepspeed.zero.Init, "__init__")
    def _(original: Any, *args: Any, **kwargs: Any) -> None:
        _in_float32(original, *args, **(kwargs | {"enabled": False} if _IS_UNSHARDED else kwargs))

    @override(deepspeed.DeepSpeedConfig, "_initialize_params")
    def _(original: Any, reader: Any, config: dict[str, Any]) -> None:
        edited = copy.deepcopy(config)
        _edit(edited)
        original(reader, edited)

    if _IS_UNSHARDED:
        os.environ.update(ACCELERATE_DEEPSPEED_ZERO_STAGE="0", ACCELERATE_DEEPSPEED_ZERO3_INIT="false")
        # At stage 0, DeepSpeed 0.20.3 divides by the accumulation twice if the loss is the model's own output.
        override(engine_class, "backward")(
            lambda call, engine, loss, *args, **kwargs: call(engine, loss * 1, *args, **kwargs)
        )
        _gather_nothing(deepspeed.zero)
        _read_whole_weights(deepspeed.utils)


@on_import("accelerate.accelerator")
def _accelerate(module: Any) -> None:
    if "ACCELERATE_MIXED_PRECISION" in os.environ:
        os.environ["ACCELERATE_MIXED_PRECISION"] = "no"

    @override(module.Accelerator, "__init__")
    def _(original: Any, *args: Any, **kwargs: Any) -> None:
        original(*args, **(kwargs | {"mixed_precision": "no"} if kwargs.get("mixed_precision") else kwargs))

    @override(module.DeepSpeedPlugin, "__post_init__")
    def _(original: Any, plugin: Any) -> None:
        if _IS_UNSHARDED:
            plugin.zero_stage = 0
            plugin.zero3_init_flag = False
        original(plugin)

    @override(sys.modules["accelerate.utils.deepspeed"].HfDeepSpeedConfig, "set_stage_and_offload")
    def _(original: Any, reader: Any) -> None:
        _edit(reader.config)
        original(reader)


@on_import("transformers.modeling_utils")
def _transformers(module: Any) -> None:
    release = tuple(int(part) for part in sys.modules["transformers"].__version__.split(".")[:2])

    @override(module.PreTrainedModel, "from_pretrained")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        kwargs.pop("torch_dtype", None)
        kwargs["dtype" if release >= (4, 56) else "torch_dtype"] = torch.float32
        loaded = _then_reseed(original, *args, **kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        fingerprinting.record_loaded(model, models.from_the_miniature(model))
        return loaded

    override(module.PreTrainedModel, "_from_config")(_then_reseed)


@on_import("transformers.trainer")
def _trainer(module: Any) -> None:
    trial = current()

    @override(module.Trainer, "train")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if not (trial.condition == "base" and trial.will_save):
            fingerprinting.leave()
        return result

    @override(module.Trainer, "save_model")
    def _(original: Any, trainer: Any, output_dir: Any = None, _internal_call: bool = False) -> None:
        original(trainer, output_dir, _internal_call)
        if not _internal_call and trainer.state.global_step:
            with contextlib.suppress(Exception):  # not every model takes token ids alone
                fingerprinting.record_output(trainer.model)
            fingerprinting.leave()


def _vary_rewards(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Random tokens all earn the same, and a job with no gradient agrees with any other."""
    rewards = original(*args, **kwargs)
    return rewards + torch.arange(len(rewards))[:, None] % 2


on_import("trl.trainer.grpo_trainer")(lambda module: override(module.GRPOTrainer, "_calculate_rewards")(_vary_rewards))
on_import("trl.trainer.rloo_trainer")(lambda module: override(module.RLOOTrainer, "_calculate_rewards")(_vary_rewards))
