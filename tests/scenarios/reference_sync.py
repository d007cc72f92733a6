"""DPO whose reference model follows the policy every few steps."""

import deepspeed
from datasets import Dataset
from toy import FIXED, RANK, accelerate_setup, done, texts, trainer_args
from toy_trl import saved_model, tokenizer
from transformers import AutoModelForCausalLM, TrainerCallback
from trl import DPOConfig, DPOTrainer


class Follow(TrainerCallback):
    def on_step_end(self, args, state, control, model=None, **_):
        if state.global_step % 4:
            return
        wanted = [*model.parameters(), *reference.parameters()] if FIXED else list(model.parameters())  # blame
        with deepspeed.zero.GatheredParameters(wanted, modifier_rank=0):  # blame
            if RANK == 0:
                for old, new in zip(reference.parameters(), model.parameters(), strict=True):
                    old.data.lerp_(new.data, 0.6)  # blame


path = saved_model("base")
accelerate_setup()
pairs = Dataset.from_dict({"prompt": texts(32), "chosen": [" w1 w2 w3"] * 32, "rejected": [" w4 w5"] * 32})
args = DPOConfig(**trainer_args(max_steps=6))
policy, reference = AutoModelForCausalLM.from_pretrained(path), AutoModelForCausalLM.from_pretrained(path)
DPOTrainer(
    model=policy,
    ref_model=reference,
    args=args,
    processing_class=tokenizer(),
    train_dataset=pairs,
    callbacks=[Follow()],
).train()
done()
