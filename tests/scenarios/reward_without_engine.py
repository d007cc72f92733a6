"""GRPO whose reward function calls a classifier that was built after the ZeRO-3 config existed."""

import torch
from datasets import Dataset
from toy import FIXED, accelerate_setup, done, hf_config, hf_model, texts, tokenizer, trainer_args
from transformers import AutoModelForSequenceClassification
from trl import GRPOConfig, GRPOTrainer


def load_judge():
    torch.manual_seed(1)
    return AutoModelForSequenceClassification.from_config(hf_config(num_labels=1)).eval()  # blame


def judge_reward(prompts, completions, **_):
    inputs = tok([f"{p} {c}" for p, c in zip(prompts, completions, strict=True)], return_tensors="pt", padding=True)
    with torch.no_grad():
        return judge(input_ids=inputs.input_ids, attention_mask=inputs.attention_mask).logits[:, 0].tolist()


accelerate_setup()
tok = tokenizer()
if FIXED:
    judge = load_judge()
args = GRPOConfig(**trainer_args(num_generations=2, max_completion_length=4, max_steps=2))
if not FIXED:
    judge = load_judge()
GRPOTrainer(
    model=hf_model(),
    reward_funcs=judge_reward,
    args=args,
    processing_class=tok,
    train_dataset=Dataset.from_dict({"prompt": texts(16)}),
).train()
done()
