"""Name the run's folder after its start time, train, save, and export whole weights. Rank 1 starts a second late."""

import time

import torch
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint
from toy import FIXED, OUT, RANK, TinyLM, done, make_engine, setup, train

setup()
time.sleep(1.5 * RANK)
name = [time.strftime("run-%H-%M-%S")]  # blame
if FIXED:
    torch.distributed.broadcast_object_list(name)
folder = OUT / name[0]
engine = make_engine(TinyLM())
train(engine, 3)
engine.save_checkpoint(folder)  # blame
if RANK == 0:
    torch.save(get_fp32_state_dict_from_zero_checkpoint(str(folder)), folder / "weights.pt")
done()
