"""Trains each model under models/ for a few steps. `python architectures.py write` makes those folders first."""

import sys
from pathlib import Path

import transformers

# fmt: off
DECODERS = (
    "llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "phi", "phi3", "gpt2", "gpt_neox", "opt",
    "bloom", "falcon", "olmo2", "granite", "starcoder2", "cohere", "smollm3", "glm4", "stablelm",
    "mixtral", "qwen2_moe", "qwen3_moe", "olmoe", "gpt_oss", "deepseek_v3", "glm4_moe",
)
ENCODER_DECODERS = ("t5", "bart")
VISION_LANGUAGE = ("llava", "gemma3", "qwen2_vl", "qwen2_5_vl", "idefics3")
# fmt: on
ALL = (*DECODERS, *ENCODER_DECODERS, *VISION_LANGUAGE)


def auto_class(name):
    if name in ENCODER_DECODERS:
        return transformers.AutoModelForSeq2SeqLM
    return transformers.AutoModelForImageTextToText if name in VISION_LANGUAGE else transformers.AutoModelForCausalLM


def write(name):
    """The class's defaults are those of a full-size model."""
    config = transformers.AutoConfig.for_model(name)
    if name == "t5":
        config.decoder_start_token_id = 0
    if name.startswith("qwen2") and name.endswith("_vl"):
        config.text_config.rope_parameters["mrope_section"] = [16, 24, 24]  # as every released model has it
    config.architectures = [auto_class(name)._model_mapping[type(config)].__name__]
    config.save_pretrained(Path("models", name))


def train(name):
    zero = {"stage": 3, "stage3_param_persistence_threshold": "auto"}
    deepspeed = {"zero_optimization": zero, "train_micro_batch_size_per_gpu": "auto", "bf16": {"enabled": True}}
    args = transformers.TrainingArguments("out", bf16=True, deepspeed=deepspeed, max_steps=2, save_strategy="no")
    model = auto_class(name).from_pretrained(Path("models", name))
    rows = [{"input_ids": [5 + row, 6, 7, 8], "labels": [5 + row, 6, 7, 8]} for row in range(64)]
    trainer = transformers.Trainer(model, args, train_dataset=rows)
    trainer.train()
    print(f"trained {name}", flush=True)
    trainer.accelerator.free_memory()
    trainer.accelerator.state._reset_state()


if __name__ == "__main__":
    for each in sys.argv[2:] or ALL:
        globals()[sys.argv[1]](each)
