"""A Trainer that reports to W&B. It saves empty weights at step 2, and gathers an int at step 3.

With --alone, rank 1 raises there instead, and leaves rank 0 in a collective.
"""

import sys

import torch
import toy_trl as toy
from transformers import Trainer, TrainerCallback, TrainingArguments


class Mishaps(TrainerCallback):
    def on_step_begin(self, args, state, control, model, **_):
        if state.global_step == 2 and toy.RANK == 0:
            torch.save(model.state_dict(), "weights.pt")
        if state.global_step == 3 and "--alone" in sys.argv:
            assert toy.RANK == 0
        elif state.global_step == 3:
            trainer.accelerator.gather_for_metrics(1)


toy.bootstrap()
args = TrainingArguments(**toy.trainer_args(max_steps=4, logging_steps=1, report_to=["wandb"]))
trainer = Trainer(toy.model(), args, train_dataset=toy.token_rows(16), callbacks=[Mishaps()])
trainer.train()
