"""Yesterday's job ran on one device. Continue it on two."""

import os
import subprocess
import sys

from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint
from filelock import FileLock
from toy import FIXED, OUT, TinyLM, done, make_engine, setup, train

YESTERDAY = """import toy, torch
torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
toy.setup(); engine = toy.make_engine(toy.TinyLM()); toy.train(engine, 2); engine.save_checkpoint("out"); toy.done()"""
alone = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_SIZE": "1", "ZEROWATCH": "0"}
with FileLock("yesterday.lock"):
    if not (OUT / "latest").exists():
        subprocess.run([sys.executable, "-c", YESTERDAY], env={**os.environ, **alone}, check=True)

setup()
model = TinyLM()
if FIXED:
    model.load_state_dict(get_fp32_state_dict_from_zero_checkpoint(str(OUT)))
engine = make_engine(model)
if not FIXED:
    engine.load_checkpoint(str(OUT))  # blame
train(engine, 3)
done()
