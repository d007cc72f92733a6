"""Start the second stage of training with a block that the first stage saved."""

import deepspeed
import torch
from toy import FIXED, OUT, RANK, Block, TinyLM, config, done, make_engine, setup, train

setup()
if RANK == 0:
    torch.save(Block().state_dict(), OUT / "projector.bin")
torch.distributed.barrier()
with deepspeed.zero.Init(config_dict_or_path=config()):
    model = TinyLM()
projector, saved = model.blocks[0], torch.load(OUT / "projector.bin")
if FIXED:
    with deepspeed.zero.GatheredParameters(list(projector.parameters()), modifier_rank=0):
        projector.load_state_dict(saved)
else:
    projector.load_state_dict(saved)  # blame
train(make_engine(model), 3)
done()
