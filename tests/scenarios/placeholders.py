"""Ways to use a partitioned weight that raise nothing, and ways that are sound."""

import copy
import pickle
import sys

import deepspeed
import torch
from torch import nn
from toy import FIXED, TinyLM, batch, config, done, lm_loss, log, make_engine, setup, train, update

KIND = sys.argv[1]


def gathered(weights, modifier_rank=None):
    return deepspeed.zero.GatheredParameters(list(weights), modifier_rank=modifier_rank, enabled=FIXED)


def norm_of(weight):
    with deepspeed.zero.GatheredParameters([weight]):
        return weight.norm().item()


def initialise(model):
    with gathered(model.parameters(), 0):
        for weight in model.parameters():
            nn.init.normal_(weight, std=0.02)  # blame
    train(make_engine(model), 2)
    log(f"initialised: {norm_of(model.embed.weight) < 2}")


def decay_groups(model):
    def dimensions(weight):
        if FIXED:
            return len(getattr(weight, "ds_shape", weight.shape))
        return weight.ndim  # blame

    log(f"matrices: {sum(dimensions(weight) > 1 for weight in model.parameters())}")
    train(make_engine(model), 2)


def average(model):
    teacher = TinyLM().requires_grad_(False)
    engine = make_engine(model)
    deepspeed.initialize(model=teacher, config=config())
    before = norm_of(teacher.head.weight)
    train(engine, 2)
    for mine, theirs in zip(teacher.parameters(), model.parameters(), strict=True):
        with gathered([mine, theirs], 0):
            mine.data.mul_(0.5).add_(theirs.data, alpha=0.5)  # blame
    log(f"moved: {norm_of(teacher.head.weight) != before}")


def clip(model):
    engine = make_engine(model, {**config(), "gradient_clipping": 0.1})
    for step in range(2):
        engine.backward(lm_loss(engine(batch(step)), batch(step)))
        if not FIXED:
            log(f"clipped from {nn.utils.clip_grad_norm_(model.parameters(), 0.1):.1f}")  # blame
        engine.step()


def log_norms(model):
    train(make_engine(model), 2)
    with gathered(model.parameters()):
        log(f"norm {model.head.weight.detach().float().norm():.2f}")  # blame


def sound(model):
    weight = model.head.weight
    assert isinstance(weight, nn.Parameter)
    assert type(nn.Parameter(weight)) is nn.Parameter
    assert "Parameter containing:\ntensor([]" in repr(weight)
    assert type(copy.copy(weight.data)) is type(pickle.loads(pickle.dumps(weight.detach()))) is torch.Tensor
    log(f"{sum(each.ds_numel or each.numel() for each in model.parameters())} on {weight.device}, {weight.dtype}")
    nn.init.zeros_(weight)  # the next write replaces it
    with deepspeed.zero.GatheredParameters([weight], modifier_rank=0):
        assert type(weight) is nn.Parameter
        nn.init.normal_(weight, std=0.02)
    engine = make_engine(model.to("cpu").train())
    for step in range(3):
        loss = lm_loss(engine(batch(step).to(weight.device)), batch(step))
        update(engine, loss + weight.new_zeros(()))
        model.zero_grad()
        model.state_dict()


setup()
with deepspeed.zero.Init(config_dict_or_path=config()):
    built = TinyLM()
globals()[KIND](built)
done()
