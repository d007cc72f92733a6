"""Real GPUs and NCCL. Without a flag it is healthy, and prints its losses and its device synchronisations.

At step 3, the last rank: --mismatch leaves its batch on the CPU; --bad-id has a token past the embedding; --stuck waits
for data that never come; --short has run out of batches; --huge has a batch that no GPU holds. With --busy, its
forward keeps the device busy for a while in every step, and the host does not wait for that.
"""

import sys
import threading
import warnings

import torch
from toy import DEVICE, RANK, TinyLM, V, batch, done, lm_loss, make_engine, setup, update

STEPS = 14 if "--busy" in sys.argv else 5


def read(step):
    ids = batches[step]
    if step != 3 or torch.distributed.get_world_size() != RANK + 1:
        return ids
    if "--stuck" in sys.argv:
        threading.Event().wait()  # blame
    if "--short" in sys.argv:
        return None
    if "--huge" in sys.argv:
        return ids[:1, :1].expand(1 << 20, 1 << 12)
    if "--bad-id" in sys.argv:
        return ids + V
    return ids.cpu() if "--mismatch" in sys.argv else ids


setup()
engine = make_engine(TinyLM())
if "--busy" in sys.argv and RANK == 1:
    engine.module.head.register_forward_pre_hook(lambda *_: torch.cuda._sleep(10**9))
batches = [batch(step).to(DEVICE) for step in range(STEPS)]
losses = []
if DEVICE == "cuda":
    torch.cuda.set_sync_debug_mode("warn")
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for step in range(STEPS):
        if (ids := read(step)) is None:
            break
        losses.append(lm_loss(engine(ids), ids))
        update(engine, losses[-1])
synchronisations = sum("synchronizing" in str(warning.message) for warning in caught)
sys.stdout.write(f"LOSS {RANK} {[loss.item().hex() for loss in losses]} SYNCHRONISATIONS {synchronisations}\n")
done()
