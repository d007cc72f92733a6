"""Small jobs that meet the faults of public bug reports. Each function names its report."""

import copy
import sys

import deepspeed
import torch
import torch.nn.functional as F
from torch import nn
from toy import OUT, RANK, D, TinyLM, V, accelerate_setup, batch, config, done, make_engine, setup, train, trainer_args


def pretrained(count=1):
    from toy_trl import saved_model
    from transformers import AutoModelForCausalLM, TrainingArguments

    path = saved_model("base", tie_word_embeddings=False)
    accelerate_setup()
    args = TrainingArguments(**trainer_args())
    return args, *(AutoModelForCausalLM.from_pretrained(path) for _ in range(count))


def distil():
    """arcee-ai/DistillKit#3"""
    from toy_trl import token_rows
    from transformers import Trainer

    args, student, teacher = pretrained(2)

    class Distiller(Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            with torch.no_grad():
                target = teacher(**inputs).logits  # blame
            return F.mse_loss(model(**inputs).logits, target)

    Distiller(model=student, args=args, train_dataset=token_rows(16)).train()


def preview():
    """modelscope/ms-swift#938"""
    _, model = pretrained()
    print(model.get_input_embeddings()(batch(0)).shape)  # blame


def wider_head():
    """huggingface/transformers#41959"""
    _, model = pretrained()
    wider = nn.Linear(16, V + 2, bias=False)
    wider.weight.data[:V] = model.lm_head.weight.data  # blame


def weight_norm():
    """deepspeedai/DeepSpeed#1045"""
    setup()
    with deepspeed.zero.Init(config_dict_or_path=config()):
        nn.utils.weight_norm(nn.Conv1d(D, D, 3), name="weight", dim=2)  # blame


def frozen_branch():
    """CarperAI/trlx#483"""
    setup()
    with deepspeed.zero.Init(config_dict_or_path=config()):
        model = TinyLM()
    branch = copy.deepcopy(model.blocks[1]).requires_grad_(False)  # blame
    train(make_engine(model), 1)
    branch(torch.ones(2, D))


def gates_only():
    """microsoft/SeerAttention#10"""
    setup()
    model = TinyLM()
    train(make_engine(model), 1)
    if RANK == 0:
        torch.save({name: each for name, each in model.state_dict().items() if "up" in name}, OUT / "gates.pt")  # blame


def load_empty_adapter():
    """ymcui/Chinese-LLaMA-Alpaca-2#392"""
    setup()
    model = TinyLM()
    train(make_engine(model), 1)
    torch.save(model.state_dict(), OUT / f"adapter{RANK}.pt")  # blame
    TinyLM().load_state_dict(torch.load(OUT / f"adapter{RANK}.pt"))


def float_pixels():
    """hiyouga/LlamaFactory#8647"""

    class Vision(nn.Module):
        def __init__(self):
            super().__init__()
            self.patches = nn.Conv2d(3, D, 4, stride=4)

        def forward(self, pixel_values):
            return self.patches(pixel_values).mean()

    setup()
    engine = make_engine(Vision(), {**config(), "bf16": {"enabled": True}})
    engine(pixel_values=torch.rand(2, 3, 8, 8))  # blame


def embedding_size():
    """huggingface/transformers#25982"""
    _, model = pretrained()
    rows = model.get_input_embeddings().weight.shape[0]  # blame
    print(f"the vocabulary grows {V / rows:.1f} times")


globals()[sys.argv[1]]()
done()
