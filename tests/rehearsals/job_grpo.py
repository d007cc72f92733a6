"""GRPO, with its settings from the command line."""

import sys

from datasets import load_dataset
from trl import GRPOConfig, GRPOTrainer

settings = {name: eval(value) for name, value in (word.split("=") for word in sys.argv[1:])}
args = GRPOConfig("out", bf16=True, per_device_train_batch_size=8, max_completion_length=2048, **settings)
rows = load_dataset("prompts")["train"]
GRPOTrainer("model", lambda completions, **_: [len(each) / 100 for each in completions], args, rows).train()
