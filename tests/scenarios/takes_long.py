"""Slow in the way that the first argument names."""

import sys
import time

from toy import FIXED, RANK, TinyLM, batch, config, done, hf_model, lm_loss, log, make_engine, setup, update

kind = sys.argv[1]
fault = None if FIXED else kind


def dawdle(*_):
    is_due = (fault == "module" and RANK == 2) or (fault == "from-step-12" and step >= 12)
    time.sleep(0.4 if is_due else 0)


setup()
settings = config()
if fault == "tiny-gathers":
    settings = config(stage3_prefetch_bucket_size=0, stage3_max_reuse_distance=0)
model = hf_model() if kind == "generation" else TinyLM(layers=8 if kind == "tiny-gathers" else 2)
engine = make_engine(model, settings)
if kind != "generation":
    model.blocks[1].down.register_forward_pre_hook(dawdle)
for step in range(8 if kind in ("generation", "tiny-gathers") else 30):
    ids = batch(step)
    if kind == "generation":
        model.generate(ids, min_new_tokens=8, max_new_tokens=8, synced_gpus=True, pad_token_id=0)
        update(engine, engine(input_ids=ids, labels=ids).loss)
    else:
        update(engine, lm_loss(engine(ids), ids))
log("trained")
done()
