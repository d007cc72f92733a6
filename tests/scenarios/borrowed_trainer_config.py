"""A loop of one's own, with the ZeRO-3 config file that was written for Trainer."""

import json

import deepspeed
from toy import FIXED, OUT, RANK, TinyLM, config, done, make_engine, setup, train

setup()
path = OUT / f"zero3_{RANK}.json"
batch_keys = ["train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"]
path.write_text(json.dumps(config() | dict.fromkeys(batch_keys, "auto")))  # blame
cfg = json.loads(path.read_text())
if FIXED:
    cfg.update(zip(batch_keys, [4, 2, 1], strict=True))
with deepspeed.zero.Init(config_dict_or_path=cfg):  # blame
    model = TinyLM()
train(make_engine(model, cfg), 3)
done()
