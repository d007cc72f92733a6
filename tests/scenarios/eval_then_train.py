"""Fine-tune with a baseline score."""

from toy import FIXED, accelerate_setup, done, trainer_args
from toy_trl import saved_model, token_rows
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

path = saved_model("base")
accelerate_setup()
args = TrainingArguments(**trainer_args(eval_on_start=FIXED, per_device_eval_batch_size=2))
trainer = Trainer(
    model=AutoModelForCausalLM.from_pretrained(path),
    args=args,
    train_dataset=token_rows(32),
    eval_dataset=token_rows(8),
)
if not FIXED:
    print(trainer.evaluate())  # blame
trainer.train()
done()
