"""Healthy: Trainer saves three checkpoints. --lr and --stage change its settings, and --dies ends it at step 2."""

import torch
import toy_trl as toy
from transformers import Trainer, TrainerCallback, TrainingArguments

import zerowatch


class Dies(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if toy.flag("dies") and state.global_step == 2:
            torch.ones(2) @ torch.ones(3)


zerowatch.install()
toy.bootstrap()
model, config = toy.model(), toy.zero3()
config["zero_optimization"] |= {"stage": toy.option("stage", 3), "reduce_bucket_size": 100_000}
config["zero_optimization"] |= {"stage3_gather_16bit_weights_on_model_save": True, "allgather_bucket_size": 100_000}
options = {"max_steps": 6, "save_strategy": "steps", "save_steps": 2, "learning_rate": toy.option("lr", 1e-3)}
options |= {"logging_steps": 1, "gradient_accumulation_steps": 2}
args = TrainingArguments(**toy.trainer_args(deepspeed=config, **options))
trainer = Trainer(model, args, train_dataset=toy.token_rows(64), callbacks=[Dies()])
trainer.train()
if toy.RANK == 0:
    trainer.state.save_to_json("state.json")
toy.finished()
