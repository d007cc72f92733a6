"""Healthy: a Trainer that prints its exact losses. Flags: --callback, --install, --stage=N, --fail."""

import sys

import toy_trl as toy
from transformers import Trainer, TrainingArguments

callbacks = []
if toy.flag("install"):
    import zerowatch

    zerowatch.install()
if toy.flag("callback"):
    from zerowatch import ZeroWatchCallback

    callbacks.append(ZeroWatchCallback())


class Printing(Trainer):
    def compute_loss(self, *args, **kwargs):
        loss = super().compute_loss(*args, **kwargs)
        sys.stdout.write(f"LOSS {toy.RANK} {self.state.global_step} {loss.item().hex()}\n")
        if toy.flag("fail") and self.state.global_step == 2:
            self.accelerator.gather_for_metrics(1)
        return loss


toy.bootstrap()
config = toy.zero3()
config["zero_optimization"]["stage"] = toy.option("stage", 3)
args = TrainingArguments(**toy.trainer_args(max_steps=4, deepspeed=config))
Printing(toy.model(attention_dropout=0.1), args, train_dataset=toy.token_rows(16), callbacks=callbacks).train()
sys.stdout.write(f"IMPORTED {'zerowatch' in sys.modules}\n")
toy.finished()
