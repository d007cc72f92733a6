"""A Trainer with a ZeRO-3 configuration whose ranks never join one group, or with --cpu that falls back to DDP."""

import os

import deepspeed
import toy_trl as toy
from transformers import Trainer, TrainingArguments

arguments = toy.trainer_args(max_steps=2)
deepspeed.ops.__compatible_ops__ = {"deepspeed_shm_comm": False}
if toy.FIXED:
    toy.bootstrap()
else:
    del arguments["accelerator_config"]
    if toy.flag("cpu"):
        os.environ["ACCELERATE_USE_CPU"] = "true"
trainer = Trainer(toy.model(), TrainingArguments(**arguments), train_dataset=toy.token_rows(8))
trainer.train()
print(type(trainer.model_wrapped).__name__)
toy.finished()
