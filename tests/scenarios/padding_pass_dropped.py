"""Dialogues of two or three turns, scored one turn at a time."""

import torch
from toy import FIXED, V, accelerate_setup, done, trainer_args
from toy_trl import saved_model
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments


class TurnTrainer(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        turns = inputs["input_ids"][0]
        most = int(self.accelerator.gather(torch.tensor([len(turns)])).max())
        losses = []
        for i in range(most):
            ids = turns[min(i, len(turns) - 1)][None]
            loss = model(input_ids=ids, labels=ids).loss  # blame
            if i < len(turns):  # blame
                losses.append(loss)
            elif FIXED:
                losses.append(0 * loss)
        return sum(losses) / len(turns)


path = saved_model("base")
accelerate_setup()
torch.manual_seed(1)
rows = [{"input_ids": torch.randint(3, V, (3 if i == 7 else 2, 6))} for i in range(16)]
settings = trainer_args(
    per_device_train_batch_size=1,
    max_steps=8,
    gradient_checkpointing=True,
    gradient_checkpointing_kwargs={"use_reentrant": True},
)
settings["deepspeed"]["zero_optimization"]["reduce_bucket_size"] = 500  # smaller than a layer, as in a real model
args = TrainingArguments(**settings)
TurnTrainer(model=AutoModelForCausalLM.from_pretrained(path), args=args, train_dataset=rows).train()
done()
