"""The integration that the first argument names, against its real library, in one process with no session.

Further arguments name integrations that it needs. No other probe is attached.
"""

import contextlib
import copy
import importlib
import sys
import traceback
from pathlib import Path

ROOT = Path(__file__).parents[3]
sys.path += [str(ROOT), str(ROOT / "tests" / "scenarios")]

import deepspeed  # noqa: E402
import torch  # noqa: E402
import toy  # noqa: E402

from tests.written import recorder_in  # noqa: E402
from zerowatch._record.tracking.context import Context  # noqa: E402


def one_layer_engine(**zero):
    toy.setup()
    return toy.make_engine(toy.TinyLM(layers=1), toy.config(**zero))


def deepspeed_modules():
    toy.train(one_layer_engine(), 1)


def deepspeed_engine():
    toy.train(one_layer_engine(), 2)


def deepspeed_coordinator():
    engine = one_layer_engine()
    toy.train(engine, 2)
    engine.destroy()


def deepspeed_gathers():
    weight = one_layer_engine().module.head.weight
    with deepspeed.zero.GatheredParameters(weight, modifier_rank=0):
        pass


def deepspeed_changes():
    engine = one_layer_engine()
    toy.train(engine, 1)
    engine.module.late = torch.nn.Linear(2, 2)
    with contextlib.suppress(AttributeError):
        engine(toy.batch(0))


def deep():
    weight = one_layer_engine().module.head.weight
    with deepspeed.zero.GatheredParameters(weight):
        pass
    with deepspeed.zero.GatheredParameters(weight), torch.no_grad():
        weight.zero_()


def weights():
    toy.setup()
    with deepspeed.zero.Init(config_dict_or_path=toy.config()):
        model = toy.TinyLM(layers=1)
    copy.deepcopy(model.head)
    torch.save(model.state_dict(), "model.pt")


def torch_collectives():
    toy.setup()
    torch.distributed.all_reduce(torch.ones(3))
    torch.distributed.broadcast(torch.ones(5, dtype=torch.int64), 0)


def torch_data():
    assert len(list(torch.utils.data.DataLoader(range(7), batch_size=2))) == 4


def exceptions():
    try:
        torch.ones(2, 3) @ torch.ones(4, 5)
    except RuntimeError:
        traceback.print_exc()


def accelerate():
    from accelerate import Accelerator, DeepSpeedPlugin

    toy.accelerate_setup()
    Accelerator(deepspeed_plugin=DeepSpeedPlugin(zero_stage=3))


def transformers_generation():
    toy.hf_model().eval().generate(toy.batch(0), min_new_tokens=3, max_new_tokens=3)


def transformers_trainer():
    from transformers import Trainer, TrainingArguments

    rows = [{"input_ids": ids, "labels": ids} for ids in toy.batch(0, size=10)]
    options = {"gradient_accumulation_steps": 2, "per_device_train_batch_size": 2, "max_steps": 2, "report_to": []}
    Trainer(toy.hf_model(), TrainingArguments("out", use_cpu=True, **options), train_dataset=rows).train()


def trl():
    """With no vLLM here, the real method raises at its first look at the instance."""
    from trl.generation.vllm_generation import VLLMGeneration

    with contextlib.suppress(AttributeError):
        object.__new__(VLLMGeneration).sync_weights()


if __name__ == "__main__":
    context = Context(recorder_in(Path("recording")))
    for name in sys.argv[1:]:
        probe = importlib.import_module(f"zerowatch._record.integrations.{name}").probe
        probe.arm()
        probe.start(context)
    globals()[sys.argv[1]]()
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
