"""Healthy, and slow in every part of a step: its first argument is JSON with the seconds to sleep in each.

For `weights` and `reducing`, rank 1 alone sleeps just before the collective, so that rank 0 waits.
"""

import json
import sys
import time

import torch
from torch.utils.data import DataLoader
from toy import RANK, batch, config, done, hf_model, make_engine, setup, update

import zerowatch

SECONDS = json.loads(sys.argv[1])


def sleep(part):
    time.sleep(SECONDS[part] if RANK == 1 or part not in ("weights", "reducing") else 0)


def collate(steps):
    sleep("data")
    return batch(steps[0])


def in_forward(module, inputs, output):
    if output.requires_grad:
        sleep("forward")
        output.register_hook(lambda _: sleep("backward"))
    elif not module.training:
        sleep("evaluation")


def in_generation(ids, scores):
    sleep("generation")
    return scores


def before(owner, method, part):
    original = getattr(owner, method)
    setattr(owner, method, lambda *args, **kwargs: (sleep(part), original(*args, **kwargs))[1])


zerowatch.install()
setup()
model = hf_model(tie_word_embeddings=True)
engine = make_engine(model, config())
model.model.norm.register_forward_hook(in_forward)
before(engine.basic_optimizer, "step", "optimizer")
before(engine, "_save_zero_checkpoint", "saving")
before(engine, "allreduce_gradients", "reducing")
for ids in DataLoader(range(5), collate_fn=collate):
    sleep("other")
    model.generate(ids, max_new_tokens=1, logits_processor=[in_generation], synced_gpus=False, pad_token_id=0)
    engine.eval()
    with torch.no_grad():
        engine(input_ids=ids)
    engine.train()
    engine.save_checkpoint("out", tag="last")
    sleep("weights")
    update(engine, engine(input_ids=ids, labels=ids).loss)
done()
