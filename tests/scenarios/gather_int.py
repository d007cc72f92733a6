"""trl#3047: gather_for_metrics() given a Python int: TypeError: 'int' object is not iterable."""

import toy_trl as toy
from transformers import Trainer, TrainingArguments


class TokenCountingTrainer(Trainer):
    tokens_seen = 0

    def compute_loss(self, model, inputs, *args, **kwargs):
        count = inputs["attention_mask"].sum()
        if toy.FIXED:  # keep it a tensor; gather(), because gather_for_metrics() trims the last batch
            self.tokens_seen += self.accelerator.gather(count).sum().item()
        elif toy.flag("upstream-fix"):
            self.tokens_seen += self.accelerator.gather_for_metrics(count).sum().item()
        else:
            self.tokens_seen += self.accelerator.gather_for_metrics(count.item())  # blame
        return super().compute_loss(model, inputs, *args, **kwargs)


toy.bootstrap()
trainer = TokenCountingTrainer(
    model=toy.model(),
    args=TrainingArguments(**toy.trainer_args(num_train_epochs=1)),
    train_dataset=toy.token_rows(toy.option("rows", 8)),
)
trainer.train()
toy.finished(trainer.model_wrapped, tokens_seen=trainer.tokens_seen)
