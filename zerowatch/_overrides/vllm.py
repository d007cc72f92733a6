"""A vLLM that takes the trainer's weights, by TRL's real path, and answers with random tokens."""

from __future__ import annotations

import collections
import functools
import importlib.machinery
import random
import sys
import types
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from zerowatch._overrides import models
from zerowatch._overrides.trial import current, on_import, override, reached, report

_random = random.Random(0)


def _nothing(*_: Any, **__: Any) -> None:
    pass


def _take(weights: Iterable[tuple[str, Any]]) -> None:
    for name, weight in weights:
        if not weight.numel():
            raise AssertionError(f"vLLM was handed the weight {name} empty")


@functools.cache
def _tokenizer(name: str) -> Any:
    return sys.modules["transformers"].AutoTokenizer.from_pretrained(name)


def _prompt_ids(prompt: Any, model: str) -> list[int]:
    if isinstance(prompt, dict):
        prompt = prompt.get("prompt_token_ids") or prompt["prompt"]
    if isinstance(prompt, str):
        return list(_tokenizer(model).encode(prompt))
    if prompt and isinstance(prompt[0], dict):
        text = _tokenizer(model).apply_chat_template(prompt, tokenize=False, add_generation_prompt=True)
        return list(_tokenizer(model).encode(text))
    return list(prompt)


def _completion(most: int | None) -> list[int]:
    reached("generation")
    return [
        _random.randrange(3, min(*models.vocabularies, 1000))
        for _ in range(_random.randint(2, min(most or 8, 8) + 1) - 1)
    ]


class _Options(SimpleNamespace):
    def __getattr__(self, name: str) -> None:
        if name.startswith("__"):
            raise AttributeError(name)


class _LLM:
    sleep = wake_up = reset_prefix_cache = collective_rpc = staticmethod(_nothing)

    def __init__(self, model: str, **_: Any) -> None:
        report("replaced", "vLLM by random tokens; the weights are still handed over as TRL does it")
        self._model = model
        runner = SimpleNamespace(model=SimpleNamespace(load_weights=_take))
        self.llm_engine = SimpleNamespace(
            model_executor=SimpleNamespace(driver_worker=SimpleNamespace(model_runner=runner))
        )

    def generate(self, prompts: list[Any], sampling_params: Any, **_: Any) -> list[Any]:
        answers = []
        for prompt in prompts:
            outputs = []
            for ids in (_completion(sampling_params.max_tokens) for _ in range(sampling_params.n or 1)):
                logprobs = [{token: SimpleNamespace(logprob=-10.0, rank=1)} for token in ids]
                outputs.append(
                    SimpleNamespace(token_ids=ids, logprobs=logprobs, text=_tokenizer(self._model).decode(ids))
                )
            answers.append(SimpleNamespace(prompt_token_ids=_prompt_ids(prompt, self._model), outputs=outputs))
        return answers

    chat = generate


def _serve(module: Any) -> None:
    """In the place of the client of a vLLM server."""
    client = module.VLLMClient
    has_top_logprobs = hasattr(module, "parse_logprobs")

    def connect(*_: Any, **__: Any) -> None:
        report("replaced", "the vLLM server by random tokens; the weights are still handed over as TRL does it")

    def generate(_: Any, prompts: Any = None, n: int = 1, max_tokens: int = 8, messages: Any = None, **__: Any) -> Any:
        model = next(each.text for each in current().plan.reports() if each.kind == "model")
        prompt_ids = [_prompt_ids(prompt, model) for prompt in prompts or messages]
        completions = [_completion(max_tokens) for _ in range(n * len(prompt_ids))]
        logprobs = [[[-10.0] if has_top_logprobs else -10.0 for _ in ids] for ids in completions]
        return {"prompt_ids": prompt_ids, "completion_ids": completions, "logprobs": logprobs}

    client.__init__ = connect
    client.get_server_info = lambda _: {"model_config": collections.defaultdict(bool)}
    client.generate = client.chat = generate
    client.init_communicator = client.close_communicator = client.reset_prefix_cache = _nothing
    client.update_named_param = lambda _, name, weight: _take([(name, weight)])
    client.update_named_params = lambda _, metadata, weights: _take(weights)


on_import("trl.generation.vllm_client")(_serve)
on_import("trl.extras.vllm_client")(_serve)


class _Package:
    """Answers for vllm and every module in it."""

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader, is_package=True) if name.split(".")[0] == "vllm" else None

    create_module = staticmethod(_nothing)

    def exec_module(self, module: types.ModuleType) -> None:
        vars(module).update(LLM=_LLM, __getattr__=_member)


@on_import("trl.import_utils")
def _install(module: Any) -> None:
    sys.meta_path.insert(0, _Package())
    override(module, "is_vllm_available")(lambda _, *version, **versions: not (version or versions))


def _member(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return SimpleNamespace(_assert_memory_footprint_increased_during_profiling=None) if name == "Worker" else _Options
