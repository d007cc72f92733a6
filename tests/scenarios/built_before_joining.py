"""Build the model in shards at the top of the script. The global batch is two examples on each of two ranks."""

import deepspeed
from toy import FIXED, TinyLM, config, done, make_engine, setup, train

cfg = config()
cfg["train_batch_size"] = 4
if FIXED:
    setup()
with deepspeed.zero.Init(config_dict_or_path=cfg):  # blame
    model = TinyLM()
if not FIXED:
    setup()  # blame
engine = make_engine(model, cfg)
train(engine, 3)
done()
