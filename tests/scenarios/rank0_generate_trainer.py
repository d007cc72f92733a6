"""A callback prints a sample, on the main process only."""

import torch
import toy_trl as toy
from transformers import Trainer, TrainerCallback, TrainingArguments


class Sample(TrainerCallback):
    def on_step_end(self, args, state, control, model, **_):
        if state.global_step == 2 and (toy.FIXED or state.is_world_process_zero):
            model.generate(torch.tensor([[5, 6]]), max_new_tokens=3)  # blame


toy.bootstrap()
args = TrainingArguments(**toy.trainer_args(max_steps=4))
trainer = Trainer(toy.model(), args, train_dataset=toy.token_rows(32), callbacks=[Sample()])
trainer.train()
toy.finished(trainer.model_wrapped)
