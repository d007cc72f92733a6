"""Two jobs wrote the same tag, and rank 1's file is the older one. DeepSpeed loads the mixture without a word."""

import shutil

import torch.distributed as dist
from toy import FIXED, OUT, RANK, TinyLM, done, log, make_engine, setup, train

SHARD = "last/zero_pp_rank_1_mp_rank_00_optim_states.pt"
setup()
earlier = make_engine(TinyLM())
for folder in ("first", "second"):
    train(earlier, 3)
    earlier.save_checkpoint(OUT / folder, tag="last")
if RANK == 1 and not FIXED:
    shutil.copyfile(OUT / "first" / SHARD, OUT / "second" / SHARD)
dist.barrier()
engine = make_engine(TinyLM())
engine.load_checkpoint(OUT / "second")  # blame
log(f"Adam is at step {max(int(state['step']) for state in engine.optimizer.optimizer.state.values())}")
train(engine, 2)
done()
