"""ORPO on preference pairs of different lengths."""

import torch.nn.functional as F
from datasets import Dataset
from toy import FIXED, accelerate_setup, done, texts
from toy_trl import saved_model, tokenizer, trainer_args
from trl import ORPOConfig, ORPOTrainer
from trl.trainer.utils import DPODataCollatorWithPadding


def same_width(rows):
    batch = DPODataCollatorWithPadding(pad_token_id=0)(rows)
    return {
        key: F.pad(value, (0, 32 - value.shape[1]), value=-100 if key.endswith("labels") else 0)
        for key, value in batch.items()
        if key.startswith(("chosen_", "rejected_"))
    }


path = saved_model("base")
accelerate_setup()
pairs = Dataset.from_dict(
    {"prompt": texts(16), "chosen": [" w1" * (2 + i % 7) for i in range(16)], "rejected": [" w4 w5"] * 16}
)
args = ORPOConfig(**trainer_args(max_steps=4, max_length=32, max_prompt_length=16, remove_unused_columns=False))
trainer = ORPOTrainer(model=path, args=args, processing_class=tokenizer(), train_dataset=pairs)
if FIXED:
    trainer.data_collator = same_width
trainer.train()
done()
