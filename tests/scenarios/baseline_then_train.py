"""Measure the loss of the untrained model with Trainer, then train it."""

import torch
from toy import FIXED, V, accelerate_setup, done, hf_model, log, trainer_args
from transformers import Trainer, TrainingArguments

accelerate_setup()
model = hf_model()
args = TrainingArguments(**trainer_args(eval_on_start=FIXED))
tokens = torch.randint(3, V, (24, 8), generator=torch.Generator().manual_seed(0))
rows = [{"input_ids": row, "labels": row} for row in tokens]
trainer = Trainer(model, args, train_dataset=rows[:16], eval_dataset=rows[16:])
if not FIXED:
    baseline = trainer.evaluate()  # blame
    log(f"baseline loss {baseline['eval_loss']:.3f}")
trainer.train()
done()
