"""Memory runs out in the way that the first argument names. An address-space limit stands in for a full GPU."""

import resource
import sys

import psutil
import torch
from toy_trl import FIXED, bootstrap, finished, model, token_rows, trainer_args, zero3
from transformers import Trainer, TrainerCallback, TrainingArguments

kind = sys.argv[1]


def leave_room(megabytes):
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (megabytes << 20), -1))


class Limit(TrainerCallback):
    def on_train_begin(self, *_, **__):
        leave_room(400)


bootstrap()
config = zero3()
config["zero_optimization"] |= {"reduce_bucket_size": 100_000, "stage3_max_reuse_distance": 0}
config["zero_optimization"]["stage3_prefetch_bucket_size"] = 0
if kind == "states":
    network, extra = model(hidden_size=1024, intermediate_size=4096, layers=5), {}
else:
    network = model(vocab_size=50_000)
    extra = {"eval_strategy": "steps", "eval_steps": 3, "prediction_loss_only": FIXED}
args = TrainingArguments(**trainer_args(max_steps=3, deepspeed=config, **extra))
trainer = Trainer(network, args, train_dataset=token_rows(16), eval_dataset=token_rows(400), callbacks=[Limit()])
trainer.compute_metrics = lambda predictions: {"mean": torch.tensor(predictions.predictions).mean().item()}
trainer.train()  # blame
finished(trainer.model_wrapped)
