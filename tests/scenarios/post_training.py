"""A TRL job with one ordinary mistake, by the first argument. With --model=NAME it trains a pretrained model."""

import math
import sys

import toy_trl
import trl
from datasets import Dataset
from peft import LoraConfig
from toy_trl import FIXED, bootstrap, finished, option, trainer_args
from transformers import AutoTokenizer, DataCollatorForLanguageModeling

JOB = sys.argv[1]
FAULT = None if FIXED else JOB
MODEL = option("model", "") or toy_trl.saved_model("base")
bootstrap()
tokenizer = AutoTokenizer.from_pretrained(MODEL) if option("model", "") else toy_trl.tokenizer()
tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
TEXTS = [" ".join(f"w{(3 * row + word) % 60}" for word in range(6)) for row in range(48)]


def build(kind, data, trainer_options=(), **arguments):
    args = getattr(trl, f"{kind}Config")(**trainer_args(**{"max_steps": 6, "logging_steps": 1, **arguments}))
    options = {"processing_class": tokenizer, "train_dataset": Dataset.from_dict(data), **dict(trainer_options)}
    return getattr(trl, f"{kind}Trainer")(model=MODEL, args=args, **options)


def closeness(completions, answer, **_):
    rewards = []
    for completion, wanted in zip(completions, answer, strict=True):
        rewards.append(-abs(sum(map(ord, completion)) - int(wanted)) / 100)
    return rewards


def has_answer_tag(completions, **_):
    return [float("<answer>" in completion) for completion in completions]


def masks_everything(rows):
    batch = DataCollatorForLanguageModeling(tokenizer, mlm=False)([{"input_ids": row["input_ids"]} for row in rows])
    if FAULT == "masked":
        batch["labels"][:] = -100
    return batch


def grpo():
    answers = ["n/a" if FAULT == "bad-row" and row == 5 else str(300 + row) for row in range(16)]
    reward = has_answer_tag if FAULT == "equal-rewards" else closeness
    arguments = {"num_generations": 2, "max_completion_length": 4, "per_device_train_batch_size": 4}
    if JOB == "cut-off":
        ending = {"eos_token_id": list(range(40))} if FIXED else {"suppress_tokens": [0, 1]}
        arguments |= {"mask_truncated_completions": not FIXED, "generation_kwargs": ending}
    if JOB == "kl":
        arguments |= {"beta": 1e-6, "learning_rate": 1e-4 if FIXED else 0.5, "max_steps": 6 if FIXED else 30}
    return build("GRPO", {"prompt": TEXTS[:16], "answer": answers}, {"reward_funcs": reward}, **arguments)


def dpo():
    rejected = TEXTS if FAULT else TEXTS[::-1]
    data = {"prompt": TEXTS, "chosen": [f" {text}" for text in TEXTS], "rejected": [f" {text}" for text in rejected]}
    return build("DPO", data, learning_rate=1e-2)


def sft(lora_r=None):
    options = {"data_collator": masks_everything, "eval_dataset": Dataset.from_dict({"text": TEXTS[:8]})}
    if JOB == "resume":
        options["peft_config"] = LoraConfig(r=lora_r, target_modules="all-linear")
        return build("SFT", {"text": TEXTS}, options, save_strategy="steps", save_steps=3)
    if JOB == "evaluation":
        trainer = build("SFT", {"text": TEXTS}, options, eval_strategy="steps", eval_steps=3, loss_type="nll")
        trainer.data_collator = lambda rows: masks_in_evaluation(rows, trainer)
        return trainer
    return build("SFT", {"text": TEXTS}, options, learning_rate=option("rate", 5.0) if FAULT == "rate" else 2e-5)


def masks_in_evaluation(rows, trainer):
    batch = masks_everything(rows)
    if FAULT and not trainer.model.training:
        batch["labels"][:] = -100
    return batch


trainer = {"sft": lambda: sft(option("lora-r", 8)), "dpo": dpo, "grpo": grpo}[option("trainer", "sft")]()
trainer.train(resume_from_checkpoint=option("resume", "") or None)
history = trainer.state.log_history
steps = [entry for entry in history if "loss" in entry]
proofs = {
    "no gradient": all(not entry["grad_norm"] > 0 for entry in steps),
    "a higher loss": steps[-1]["loss"] > 2 * steps[0]["loss"] > 1,
    "a wild KL": steps[-1].get("kl", 0) > 2,
    "no margin": all(entry.get("rewards/margins") == 0 for entry in steps),
    "no evaluation loss": any(math.isnan(entry.get("eval_loss", 0)) for entry in history),
}
print("proved:", [proof for proof, holds in proofs.items() if holds])
finished(trainer.model_wrapped)
