"""The answers were cut off with the end of each example, so every label is -100. Trainer logs a loss of 0."""

from toy_trl import FIXED, bootstrap, finished, model, token_rows, trainer_args
from transformers import Trainer, TrainingArguments

bootstrap()
prompt_length = 3 if FIXED else 6
rows = token_rows(32).map(lambda row: {"labels": [-100] * prompt_length + row["labels"][prompt_length:]})
network = model()
trainer = Trainer(network, TrainingArguments(**trainer_args(max_steps=8, logging_steps=1)), train_dataset=rows)
result = trainer.train()  # blame
print(f"learnt nothing: {not result.training_loss > 0}\n", end="")
finished(trainer.model_wrapped)
