"""A kernel of rank 1 trips an assertion at step 3, or with --ecc its GPU fails. A later, innocent fetch raises it."""

import sys

import toy_nccl

# isort: split
from toy import FIXED, RANK, TinyLM, batch, config, done, lm_loss, make_engine, setup, update

ERROR = "uncorrectable ECC error encountered" if "--ecc" in sys.argv else "device-side assert triggered"
setup()
model = TinyLM(4)
engine = make_engine(model, config(stage3_prefetch_bucket_size=2000, stage3_max_reuse_distance=0))
toy_nccl.start()
for step in range(6):
    if (step, RANK) == (3, 1) and not FIXED:
        model.blocks[1].register_forward_hook(lambda *_: toy_nccl.fault(ERROR))
    ids = batch(step)
    update(engine, lm_loss(engine(ids), ids))
done()
