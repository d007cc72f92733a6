"""Under a real Trainer, rank 2 gets a text-only batch at step 2."""

import torch
import toy_trl as toy
from torch import nn
from transformers import Trainer, TrainingArguments


class Captioner(nn.Module):
    def __init__(self):
        super().__init__()
        self.vision, self.text = nn.Linear(12, 16), toy.model()

    def forward(self, input_ids, labels):
        embedded = self.text.get_input_embeddings()(input_ids)
        has_image = (trainer.state.global_step, toy.RANK) != (2, 2)
        if has_image or toy.FIXED:
            embedded = embedded + has_image * self.vision(torch.ones(12))
        return {"loss": self.text(inputs_embeds=embedded, labels=labels).loss}


toy.bootstrap()
trainer = Trainer(Captioner(), TrainingArguments(**toy.trainer_args(max_steps=4)), train_dataset=toy.token_rows(32))
trainer.train()
toy.finished(trainer.model_wrapped)
