"""Prints all that a job can see of the functions around it. With zerowatch on, no line may differ."""

import copy
import hashlib
import inspect
import io
import re
import sys
import traceback
import warnings

warnings.simplefilter("always")
warnings.showwarning = lambda message, kind, file, line, *_: see("warning", kind.__name__, file, line, message)


def see(*facts):
    text = re.sub(r"0x[0-9a-f]+|/tmp/\S+", "", " ".join(map(str, facts)))
    sys.stdout.write(f"SAW {' '.join(text.split())}\n")


import accelerate  # noqa: E402
import deepspeed  # noqa: E402
import safetensors.torch  # noqa: E402
import torch  # noqa: E402
import torch.distributed._functional_collectives as functional  # noqa: E402
import toy  # noqa: E402
import transformers  # noqa: E402
from datasets.fingerprint import Hasher  # noqa: E402


class OwnTrainer(transformers.Trainer):
    def evaluate(self, *args, **kwargs):
        return super().evaluate(*args, **kwargs)


def see_signatures():
    zero = deepspeed.runtime.zero
    for owner in (
        *(torch.serialization, torch.nn.Module, torch.nn.Parameter, torch.utils.data.dataloader._BaseDataLoaderIter),
        *(torch.distributed.distributed_c10d, safetensors.torch, traceback.TracebackException, accelerate.Accelerator),
        *(transformers.Trainer, transformers.GenerationMixin, transformers.PreTrainedModel, OwnTrainer),
        *(deepspeed.DeepSpeedEngine, deepspeed.zero.Init, deepspeed.zero.GatheredParameters),
        *(zero.parameter_offload.DeepSpeedZeRoOffload, zero.parameter_offload.PartitionedParameterCoordinator),
    ):
        for name, stored in sorted(vars(owner).items()):
            if hasattr(stored, "__code__"):
                function = getattr(owner, name)
                spec = inspect.getfullargspec(function)
                names = spec.args, spec.varargs, spec.varkw, spec.kwonlyargs, len(spec.defaults or ())
                see("signature", owner.__name__, name, function.__module__, function.__qualname__, names)
    see("exit", sys.exit)


def see_graphs(name, function, *args, **kwargs):
    def backend(graph, _):
        see("graph", name, len(graph.graph.nodes), hashlib.sha256(graph.code.encode()).hexdigest())
        return graph

    compiled = torch.compile(function, backend=backend, fullgraph="engine" not in name)
    for _ in range(2):  # a guard on zerowatch's state would compile it again
        compiled(*args, **kwargs)


def reduce_both_ways(tensor):
    torch.distributed.all_reduce(tensor)
    return functional.all_reduce(tensor, "sum", torch.distributed.group.WORLD) + 1


def reduce_by_operator(tensor):
    return torch.ops._c10d_functional.all_reduce(tensor, "sum", "0")


def scale_in_a_disabled_gather(tensor):
    with deepspeed.zero.GatheredParameters([], enabled=False):
        return (tensor + 1) * 2


toy.accelerate_setup()
sizes = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2}
judges = [transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **sizes))
          for kind in ("llama", "qwen2")]  # fmt: skip
rows = [{"input_ids": [3, 4, 5], "labels": [3, 4, 5]}] * 4
trainer = OwnTrainer(
    toy.hf_model(), transformers.TrainingArguments(**toy.trainer_args(max_steps=2)), train_dataset=rows
)
see("fingerprint", Hasher.hash(lambda row: OwnTrainer.evaluate and OwnTrainer))
trainer.train()
see("fingerprint", Hasher.hash(lambda row: OwnTrainer.evaluate and OwnTrainer))
lazy = torch.nn.LazyLinear(4)
torch.save([lazy, lazy.state_dict(), copy.deepcopy(lazy)], io.BytesIO())
see_signatures()
for judge in judges:
    see_graphs(type(judge).__name__, judge, torch.tensor([[3, 4, 5]]), use_cache=False)
see_graphs("collectives", reduce_both_ways, torch.ones(4))
see("script", torch.jit.script(reduce_by_operator).code)
see_graphs("gather", scale_in_a_disabled_gather, torch.ones(4))
see_graphs("engine-module", toy.make_engine(toy.TinyLM(1)).module, toy.batch(0))
see_graphs("engine", toy.make_engine(toy.TinyLM(1)), toy.batch(0))
see_graphs("engine-generate", judges[0].generate, torch.tensor([[3, 4, 5]]), max_new_tokens=1, use_cache=False)
try:
    trainer.model_wrapped(torch.ones(1, 3))
except RuntimeError as error:
    see("traceback", [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)])
toy.done()
