"""The model is loaded before TrainingArguments turns zero.Init on, so each rank first holds all of it."""

from toy_trl import FIXED, bootstrap, finished, model, token_rows, trainer_args
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

state, path = bootstrap(), "out/base"
model(hidden_size=1024, intermediate_size=8192, layers=4).save_pretrained(path)
state.wait_for_everyone()
if FIXED:
    args = TrainingArguments(**trainer_args(max_steps=1))
network = AutoModelForCausalLM.from_pretrained(path)  # blame
print(f"whole on every rank: {not hasattr(network.lm_head.weight, 'ds_id')}")
if not FIXED:
    args = TrainingArguments(**trainer_args(max_steps=1))
trainer = Trainer(network, args, train_dataset=token_rows(8))
trainer.train()
finished(trainer.model_wrapped)
