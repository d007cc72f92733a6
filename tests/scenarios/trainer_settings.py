"""A Trainer whose DeepSpeed configuration lacks the keys for some of its arguments."""

import sys

from toy_trl import FIXED, bootstrap, finished, model, token_rows, trainer_args, zero3
from transformers import Trainer, TrainingArguments

bootstrap()
optimizer = {"type": "AdamW", "params": {"lr": "auto", "torch_adam": True}}
scheduler = {"type": "WarmupLR", "params": {"warmup_max_lr": "auto", "warmup_num_steps": "auto"}}
config = zero3(optimizer=optimizer, scheduler=scheduler)
arguments = {"max_grad_norm": 0.01}
if "optimizer" in sys.argv:
    arguments = {"weight_decay": 0.1, "adam_beta2": 0.95, "lr_scheduler_type": "cosine", "warmup_steps": 1}
if FIXED:
    config["gradient_clipping"] = optimizer["params"]["weight_decay"] = optimizer["params"]["betas"] = "auto"
    del config["scheduler"]
args = TrainingArguments(**trainer_args(deepspeed=config, max_steps=4, **arguments))
trainer = Trainer(model=model(), args=args, train_dataset=token_rows(16))
trainer.train()  # blame
engine = trainer.model_wrapped
asked = (args.max_grad_norm, args.weight_decay)
if (engine.gradient_clipping(), engine.optimizer.param_groups[0]["weight_decay"]) != asked:
    print("the engine went its own way")
finished(engine)
