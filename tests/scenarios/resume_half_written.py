"""Resume from the latest checkpoint. The earlier job was pre-empted while rank 1's file was being flushed."""

import os

import torch
from toy import FIXED, OUT, RANK, TinyLM, done, make_engine, setup, train

setup()
preempted = make_engine(TinyLM())
for _ in range(2):
    train(preempted, 2)
    preempted.save_checkpoint(str(OUT))
preempted.destroy()
if RANK == 1:
    os.truncate(OUT / "global_step4" / "zero_pp_rank_1_mp_rank_00_optim_states.pt", 1 << 16)
torch.distributed.barrier()

engine = make_engine(TinyLM())
engine.load_checkpoint(str(OUT), tag="global_step2" if FIXED else None)  # blame
train(engine, 3)
done()
