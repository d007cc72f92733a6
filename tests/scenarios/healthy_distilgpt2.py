"""Healthy: 200 steps of a real model, whose folder is the first argument, on the text of Python's own help."""

import sys
from pydoc_data.topics import topics

import toy_trl as toy
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

toy.bootstrap()
ids = AutoTokenizer.from_pretrained(sys.argv[1])(" ".join(" ".join(topics.values()).split())[:60_000]).input_ids
rows = [ids[start : start + 16] for start in range(0, len(ids) - 16, 16)]
options = {"max_steps": 200, "per_device_train_batch_size": 1, "warmup_steps": 20, "deepspeed": toy.zero3()}
options["deepspeed"]["zero_optimization"]["reduce_bucket_size"] = 40_000_000
args = TrainingArguments(**toy.trainer_args(**options))
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])
trainer = Trainer(model, args, train_dataset=Dataset.from_dict({"input_ids": rows, "labels": rows}))
trainer.train()
toy.finished(trainer.model_wrapped)
