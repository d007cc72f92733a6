"""One rank on a real GPU: --mismatch gives it a batch on the CPU; otherwise it counts the device synchronisations."""

import sys
import warnings

import deepspeed
import torch
from toy import TinyLM, batch, done, lm_loss, make_engine, update

deepspeed.init_distributed("nccl")
engine = make_engine(TinyLM())
batches = [batch(step) if "--mismatch" in sys.argv else batch(step).cuda() for step in range(5)]
torch.cuda.set_sync_debug_mode("warn")
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for ids in batches:
        update(engine, lm_loss(engine(ids), ids))
torch.cuda.set_sync_debug_mode("default")
print("SYNCHRONISATIONS", sum("synchronizing" in str(warning.message) for warning in caught))
done()
