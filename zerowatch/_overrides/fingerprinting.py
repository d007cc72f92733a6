"""Takes the fingerprints of a reference run, and gives every such run the first weights of the first."""

from __future__ import annotations

import functools
import os
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from zerowatch._format.fingerprints import BUCKETS, Fingerprint, Moment, Quantity, encode
from zerowatch._format.rehearsal import RANKS
from zerowatch._overrides.trial import current, give_up, override

_MOST_STEPS = 8
_NUDGE = 1e-6
_PROBE = [[3, 4, 5, 6]]
torch: Any = sys.modules["torch"]
Shard = tuple[int, Any]  # the index of its first value, and its values
_loaded_names: list[str] = []
_engine_names: list[str] = []
_written: set[Moment] = set()


@dataclass
class _Model:
    name: str
    module: Any
    latest: dict[str, Shard] = field(default_factory=dict)  # a copy, from the end of the last step
    has_stepped: bool = False
    batch: int = 0
    loss: float | None = None


_models: dict[int, _Model] = {}  # by the id of the engine


def _rank() -> int:
    return int(os.environ.get("RANK", 0))


@functools.lru_cache(64)
def _signs(start: int, count: int) -> Any:
    mixed = torch.arange(start, start + count) * 0x9E3779B1 & 0x7FFFFFFF
    mixed = (mixed ^ mixed >> 15) * 0x2C1B3C6D
    return (1 - 2 * (mixed >> 23 & 1)).to(torch.int8)


def _fingerprint(start: int, values: Any) -> Fingerprint:
    values = values.double()
    signed = torch.nn.functional.pad(
        values * _signs(start, len(values)), (start % BUCKETS, -(start + len(values)) % BUCKETS)
    )
    return Fingerprint(len(values), values.dot(values).item(), tuple(signed.view(-1, BUCKETS).sum(0).tolist()))


def _write(moment: Moment, values: dict[str, Fingerprint]) -> None:
    trial = current()
    if trial.condition and moment not in _written:
        _written.add(moment)
        with (trial.plan.folder("fingerprints") / f"{trial.condition}-{_rank()}").open("ab") as file:
            file.write(encode(trial.condition, moment, values))


def _record(step: int, quantity: Quantity, model: str, shards: dict[str, Shard]) -> None:
    _write(
        Moment(step, quantity, model), {name: _fingerprint(*shard) for name, shard in shards.items() if len(shard[1])}
    )


def _shard(tensor: Any, values: Any = None) -> Shard:
    """This rank's part, without padding. Of a tensor that is not partitioned, rank 0 has all."""
    if getattr(tensor, "ds_tensor", None) is None:
        values = tensor if values is None else values
        return 0, values.detach().reshape(-1)[: None if _rank() == 0 else 0]
    start = _rank() * tensor.ds_tensor.ds_numel
    values = tensor.ds_tensor if values is None else values
    return start, values.detach().reshape(-1)[: max(0, tensor.ds_numel - start)]


def _buffers(module: Any) -> dict[str, Any]:
    return {
        name: buffer for name, buffer in module.named_buffers() if buffer.is_floating_point() and not buffer.is_meta
    }


def _weights(module: Any) -> dict[str, Shard]:
    return {name: _shard(weight) for name, weight in module.named_parameters() if weight.is_floating_point()}


def _gradients(module: Any) -> Iterator[tuple[str, Shard]]:
    for name, weight in module.named_parameters():
        if weight.requires_grad and hasattr(weight, "_z3_optimizer"):
            yield name, _shard(weight, sys.modules["deepspeed"].utils.safe_get_local_grad(weight))
        elif weight.requires_grad and not hasattr(weight, "ds_id") and weight.grad is not None:
            yield name, _shard(weight, weight.grad)


def _movement(model: _Model) -> dict[str, Shard]:
    """Since the last time that this was asked."""
    before = model.latest
    model.latest = {name: (start, values.clone()) for name, (start, values) in _weights(model.module).items()}
    return {
        name: (start, values - before[name][1])
        for name, (start, values) in model.latest.items()
        if name in before and len(values) == len(before[name][1])
    }


def _name(module: Any, earlier: list[str]) -> str:
    name = type(module).__name__
    earlier.append(f"{name} (model {len(earlier)})" if name in earlier else name)
    return earlier[-1]


def record_loaded(model: Any, from_the_file: set[str]) -> None:
    shards = {name: shard for name, shard in _weights(model).items() if name in from_the_file}
    saved = model.state_dict().keys() if from_the_file else ()
    shards |= {name: _shard(buffer) for name, buffer in _buffers(model).items() if name in saved}
    _record(0, "loaded", _name(model, _loaded_names), shards)


def record_output(model: Any) -> None:
    ids = torch.tensor(_PROBE)
    extra = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
    was_training = model.training
    with torch.no_grad():
        logits = model.eval()(input_ids=ids, **extra).logits
    model.train(was_training)
    _record(_MOST_STEPS, "output", "", {"logits": _shard(logits)})


def _take_first_weights(model: _Model, files: list[Any]) -> None:
    ranks = [torch.load(file, weights_only=True) for file in files]
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.module.named_parameters():
        whole = torch.cat([weights.get(name, torch.empty(0)) for weights, _ in ranks])
        if len(whole) != getattr(weight, "ds_numel", weight.numel()):
            continue
        if current().condition == "again":
            whole *= 1 + _NUDGE * torch.randn(len(whole), generator=generator)
        if getattr(weight, "ds_tensor", None) is not None:
            start, values = _shard(weight)
            values.copy_(whole[start : start + len(values)])
        if weight.numel() == len(whole):
            weight.data.copy_(whole.view(weight.shape))
    saved = ranks[_rank()][1]
    for name, buffer in _buffers(model.module).items():
        if name in saved and saved[name].shape == buffer.shape:
            buffer.data.copy_(saved[name])


def _begin(model: _Model) -> None:
    weights = _weights(model.module)
    if any(values.dtype != torch.float32 for _, values in weights.values()):
        give_up("its weights could not be made float32")
    _record(0, "first", model.name, weights)
    folder = current().plan.folder("first-weights")
    files = [folder / f"{zlib.crc32(model.name.encode())}-{rank}" for rank in range(RANKS)]
    if current().condition == "base":
        torch.save(
            ({name: values.clone() for name, (_, values) in weights.items()}, _buffers(model.module)), files[_rank()]
        )
    elif all(file.exists() for file in files):
        _take_first_weights(model, files)


def _note_batch(model: _Model, args: Any, kwargs: Any) -> None:
    for value in (*args, *kwargs.values()):
        if (
            torch.is_grad_enabled()
            and isinstance(value, torch.Tensor)
            and value.dim()
            and not value.is_floating_point()
        ):
            model.batch += zlib.crc32(value.numpy().tobytes())


def _before_step(engine: Any, model: _Model, step: int) -> None:
    model.has_stepped = True
    for each in _models.values():
        if each is model or not each.has_stepped:
            _record(step, "drift", each.name, _movement(each))
            _record(step, "weights", each.name, each.latest)
    own = f"rank {_rank()}"
    _write(Moment(step, "batch", model.name), {own: Fingerprint.of_number(model.batch)})
    if model.loss is not None:
        _write(Moment(step, "loss", model.name), {own: Fingerprint.of_number(model.loss)})
    rate = max(float(group.get("lr") or 0) for group in engine.optimizer.param_groups)
    _write(Moment(step, "rate", model.name), {own: Fingerprint.of_number(rate)})
    _record(step, "gradient", model.name, dict(_gradients(model.module)))
    model.batch = 0
    model.loss = None


def leave() -> None:
    torch.distributed.barrier()
    os._exit(0)


def watch(engine_class: Any) -> None:
    @override(engine_class, "__init__")
    def _(original: Any, engine: Any, *args: Any, **kwargs: Any) -> None:
        module = kwargs["model"]
        model = _models[id(engine)] = _Model(_name(module, _engine_names), module)
        _begin(model)
        original(engine, *args, **kwargs)
        if current().condition == "base" and len(_models) == 1 and engine.zero_optimization_stage() in (1, 2):
            give_up("the job does not run at stage 3")
        buffers = {f"{name}@{_rank()}": (0, buffer.detach().reshape(-1)) for name, buffer in _buffers(module).items()}
        _record(0, "buffers", model.name, buffers)
        _movement(model)
        module.register_forward_pre_hook(lambda _, args, kwargs: _note_batch(model, args, kwargs), with_kwargs=True)

    @override(engine_class, "backward")
    def _(original: Any, engine: Any, loss: Any, *args: Any, **kwargs: Any) -> Any:
        model = _models[id(engine)]
        model.loss = (model.loss or 0) + loss.detach().sum().item()
        return original(engine, loss, *args, **kwargs)

    @override(engine_class, "_take_model_step")
    def _(original: Any, engine: Any, *args: Any, **kwargs: Any) -> None:
        model = _models[id(engine)]
        step = engine.global_steps
        _before_step(engine, model, step)
        original(engine, *args, **kwargs)
        _record(step, "update", model.name, _movement(model))
        if current().condition == "split" or step + 1 >= _MOST_STEPS:
            leave()
