"""LoRA on the fused experts of a gpt-oss model."""

from datasets import Dataset
from peft import LoraConfig
from toy import FIXED, OUT, RANK, V, accelerate_setup, done, texts, trainer_args
from toy_trl import tokenizer
from transformers import AutoModelForCausalLM, GptOssConfig
from trl import SFTConfig, SFTTrainer

path = OUT / f"base-rank{RANK}"
AutoModelForCausalLM.from_config(
    GptOssConfig(
        vocab_size=V,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        head_dim=16,
        num_key_value_heads=2,
        num_local_experts=2,
        num_experts_per_tok=2,
        sliding_window=8,
    )
).save_pretrained(path)
accelerate_setup()
args = SFTConfig(**trainer_args(gradient_checkpointing=False))
model = AutoModelForCausalLM.from_pretrained(path)
experts = None if FIXED else ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]  # blame
lora = LoraConfig(
    r=4, target_modules=["q_proj", "v_proj"], target_parameters=experts, task_type="CAUSAL_LM", bias="lora_only"
)  # so that neither of the optimizer's groups is empty
rows = Dataset.from_dict({"text": texts(16)})
trainer = SFTTrainer(  # blame
    model=model, args=args, peft_config=lora, processing_class=tokenizer(), train_dataset=rows
)
trainer.train()
done()
