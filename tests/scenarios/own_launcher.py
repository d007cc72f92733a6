"""A command that imports the training stack and then starts torchrun itself, as LLaMA-Factory's and ms-swift's do."""

import os
import subprocess
import sys

from toy import FIXED, OUT, RANK, TinyLM, done, make_engine, setup, train

if "RANK" not in os.environ:
    launch = ["torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={os.environ['MASTER_PORT']}"]
    subprocess.run([*launch, *sys.argv], check=True)
    sys.exit()
setup()
engine = make_engine(TinyLM())
train(engine, 2)
if RANK == 0 or FIXED:
    engine.save_checkpoint(OUT)
train(engine, 2)
done()
