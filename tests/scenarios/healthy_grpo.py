"""Healthy: GRPO with beta > 0, so TRL loads a reference model from the same folder."""

from accelerate import PartialState
from datasets import Dataset
from toy import OUT, accelerate_setup, done, hf_model, log, texts, tokenizer, trainer_args
from trl import GRPOConfig, GRPOTrainer

accelerate_setup()
state_dir = OUT / "base"
hf_model().save_pretrained(state_dir)
PartialState().wait_for_everyone()
args = GRPOConfig(
    **trainer_args(
        max_steps=6,
        beta=0.04,
        num_generations=2,
        max_completion_length=6,
        logging_steps=1,
    )
)


def length_reward(completions, **_):
    return [float(len(c)) for c in completions]


trainer = GRPOTrainer(
    model=str(state_dir),
    reward_funcs=length_reward,
    args=args,
    processing_class=tokenizer(),
    train_dataset=Dataset.from_dict({"prompt": texts(24)}),
)
trainer.train()
log(f"EVIDENCE ZeRO stage {trainer.model_wrapped.zero_optimization_stage()}, world size {args.world_size}")
done()
