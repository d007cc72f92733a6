"""A Trainer whose own loader streams one batch fewer on rank 1. It saves a checkpoint when its epoch ends."""

import torch
import toy_trl as toy
from transformers import Trainer, TrainingArguments


class Shard(torch.utils.data.IterableDataset):
    def __iter__(self):
        for _ in range(8 if toy.FIXED or toy.RANK == 0 else 6):
            yield {"input_ids": torch.arange(3, 9), "labels": torch.arange(3, 9)}


class Streaming(Trainer):
    def get_train_dataloader(self):
        return torch.utils.data.DataLoader(self.train_dataset, batch_size=2)


toy.bootstrap()
args = TrainingArguments(**toy.trainer_args(max_steps=6, save_strategy="epoch"))
trainer = Streaming(toy.model(), args, train_dataset=Shard())
trainer.train()
toy.finished(trainer.model_wrapped)
