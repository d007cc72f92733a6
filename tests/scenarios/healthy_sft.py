"""Healthy: SFT with evaluation, checkpoints, gradient accumulation and activation checkpointing."""

from datasets import Dataset
from toy import accelerate_setup, done, hf_model, log, texts, tokenizer, trainer_args
from trl import SFTConfig, SFTTrainer

accelerate_setup()
args = SFTConfig(
    **trainer_args(
        max_steps=6,
        gradient_accumulation_steps=2,
        gradient_checkpointing=True,
        eval_strategy="steps",
        eval_steps=2,
        per_device_eval_batch_size=2,
        save_strategy="steps",
        save_steps=3,
        logging_steps=1,
    )
)
trainer = SFTTrainer(
    model=hf_model(tie_word_embeddings=True),
    args=args,
    processing_class=tokenizer(),
    train_dataset=Dataset.from_dict({"text": texts(48)}),
    eval_dataset=Dataset.from_dict({"text": texts(8)}),
)
trainer.train()
trainer.save_model()
log(f"EVIDENCE ZeRO stage {trainer.model_wrapped.zero_optimization_stage()}, world size {args.world_size}")
done()
