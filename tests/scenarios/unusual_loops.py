"""Healthy jobs that look alarming. The first argument names the kind."""

import contextlib
import resource
import sys
import time

import deepspeed
import torch
import torch.nn.functional as F
from toy import RANK, TinyLM, batch, config, done, hf_model, lm_loss, make_engine, setup, train, update


def policy_gradient():
    """No sample earns a reward in the first 12 steps."""
    engine = make_engine(TinyLM())
    for step in range(20):
        ids = batch(step)
        surprise = F.cross_entropy(engine(ids)[:, :-1].mT, ids[:, 1:], reduction="none").sum(1)
        rewards = torch.tensor([1.0, -1.0]) * (step >= 12)
        update(engine, (surprise * rewards).mean())


def curriculum():
    """Time and memory follow the length, and the memory left would not last for ever."""
    engine = make_engine(TinyLM())
    with open("/proc/self/statm") as statm:
        mapped = int(statm.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (1200 << 20), resource.RLIM_INFINITY))
    for step in range(30):
        ids = batch(step, length=8 + 8 * step)
        cache = torch.ones(ids.shape[1] << 18)
        time.sleep(ids.shape[1] / 400)
        update(engine, lm_loss(engine(ids), ids) * cache[0])


def failed_save():
    """The careless save raises, and writes nothing."""
    engine = make_engine(TinyLM())
    train(engine, 2)
    with contextlib.suppress(RuntimeError):
        torch.save(engine.module.state_dict(), "no/such/folder/model.pt")
    engine.save_checkpoint("out")


def ulysses():
    """Each rank holds half of one sequence."""
    from deepspeed.runtime.sequence_parallel.ulysses_sp import UlyssesSPAttentionHF

    model = hf_model(use_cache=False)
    sizes = {"sequence_parallel_size": 2, "micro_batch_size": 1, "seq_length": 16}
    mpu = UlyssesSPAttentionHF.register_with_transformers(model, core_attn_implementation="sdpa", **sizes)
    settings = config() | {"train_micro_batch_size_per_gpu": 1, "sequence_parallel_size": 2}
    optimizer = torch.optim.AdamW(model.parameters())
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=settings, mpu=mpu)[0]
    positions = torch.arange(8 * RANK, 8 * RANK + 8)[None]
    for step in range(10):
        ids = batch(step, size=1)
        update(engine, lm_loss(engine(input_ids=ids, position_ids=positions).logits, ids))


setup()
globals()[sys.argv[1]]()
done()
