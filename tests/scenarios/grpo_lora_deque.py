"""trl#4535: GRPO + LoRA + ZeRO-3 dies in step 2 with IndexError: pop from an empty deque.

No user line is wrong: TRL's add_hooks() renumbers the modules under a half-recorded ZeRO-3 trace.
Controls: --no-lora, --gas=N, --beta=X, --checkpointing.
"""

import toy_trl as toy
from peft import LoraConfig
from trl import GRPOConfig, GRPOTrainer

toy.bootstrap()
# Optimizer from the DeepSpeed config: Trainer's own has an empty LoRA group, which torch 2.13's scheduler trips on.
adamw = {"type": "AdamW", "params": {"lr": "auto", "torch_adam": True}}
args = GRPOConfig(
    **toy.trainer_args(
        deepspeed=toy.zero3(optimizer=adamw),
        max_steps=4,
        num_generations=2,
        max_completion_length=4,
        beta=toy.option("beta", 0.0),
        gradient_accumulation_steps=toy.option("gas", 1),
        gradient_checkpointing=toy.flag("checkpointing"),
        # Remedy: generate with the ZeRO-3 hooks left in place, so nothing is ever registered again.
        ds3_gather_for_generation=not toy.FIXED,
    )
)
lora = None if toy.flag("no-lora") else LoraConfig(r=2, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
trainer = GRPOTrainer(
    model=toy.model(),
    peft_config=lora,
    reward_funcs=toy.length_reward,
    args=args,
    processing_class=toy.tokenizer(),
    train_dataset=toy.prompts(32),
)
trainer.train()
toy.finished(trainer.model_wrapped, trainer_steps=trainer.state.global_step)
