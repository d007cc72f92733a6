"""The floor, against real models and a real job's states."""

import json

import pytest

import zerowatch
from tests import jobs
from zerowatch._check.configs import read_configs
from zerowatch._check.job import Job
from zerowatch._check.memory_floor import floor
from zerowatch._check.model_sizes import FAMILIES, read_model_sizes
from zerowatch._cli import main

SMALL = {"model_type": "llama", "vocab_size": 500, "hidden_size": 128, "intermediate_size": 300, "num_hidden_layers": 3}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2}
LLAMA_70B = {"model_type": "llama", "vocab_size": 128256, "hidden_size": 8192, "intermediate_size": 28672}
LLAMA_70B |= {"num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8}
OFFLOAD = {"offload_optimizer": {"device": "cpu"}, "offload_param": {"device": "cpu"}}


def write(folder, model, zero=None, bf16=True):
    config = {"train_micro_batch_size_per_gpu": 2, "bf16": {"enabled": bf16}, "zero_force_ds_cpu_optimizer": False}
    config["zero_optimization"] = {"stage": 3, "reduce_bucket_size": 50_000, "stage3_param_persistence_threshold": 200}
    config["zero_optimization"] |= zero or {}
    (folder / "ds.json").write_text(json.dumps(config))
    (folder / "config.json").write_text(json.dumps(model))
    return [str(folder / "ds.json"), str(folder / "config.json")]


@pytest.mark.long
@pytest.mark.parametrize("family", FAMILIES)
def test_a_familys_count_is_that_of_transformers(family, tmp_path):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.for_model(family)
    config.save_pretrained(tmp_path)
    with torch.device("meta"):
        real = sum(weight.numel() for weight in AutoModelForCausalLM.from_config(config).parameters())
    assert sum(read_model_sizes(str(tmp_path)).weights) == pytest.approx(real, rel=0.002)


@pytest.mark.live
@pytest.mark.long
@pytest.mark.parametrize(("zero", "bf16", "world"), [({}, True, 2), ({}, False, 3), (OFFLOAD, True, 2)])
@pytest.mark.slow
def test_it_is_within_5_percent_of_a_real_jobs_states(zero, bf16, world, warm, tmp_path):
    settings, model = write(tmp_path, SMALL, zero, bf16)
    warm.start(jobs.TESTS / "scenarios/holds_states.py", tmp_path, [], jobs.rank_envs(world))
    assert warm.wait() == [0] * world, (tmp_path / "console.log").read_text()[-2000:]
    run = zerowatch.load(tmp_path)
    measured = run.ledger.query("rank == 0 and account != 'rest'")
    job = Job(read_configs([settings], world), run.versions, world, None)
    pools = floor(job, read_model_sizes(model), world)
    print(measured, pools)
    assert sum(sum(pool.values()) for pool in pools) == pytest.approx(measured["bytes"].sum(), rel=0.05)


def test_it_may_say_that_a_job_cannot_fit_and_never_that_it_will(tmp_path, capsys):
    paths = write(tmp_path, LLAMA_70B)
    assert main(["check", *paths, "--ranks", "8", "--device-memory", "80"]) == 1
    said = " ".join(capsys.readouterr().out.split())
    assert "cannot fit: each device needs at least 131.4 GiB" in said and "offload_optimizer to cpu frees 98.6" in said
    assert main(["check", paths[0], "--model", str(tmp_path), "--ranks", "64", "--device-memory", "80"]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert "at least 16.4 GiB" in said and "may need much more" in said and "fits" not in said


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"model_type": "t5"}, "not one of llama"),
        (SMALL | {"hidden_size": "128"}, "hidden_size is not a whole number"),
        (SMALL | {"num_hidden_layers": 10**9}, "over 10,000 layers"),
        (SMALL | {"num_attention_heads": 0}, "not a model's configuration"),
    ],
)
def test_a_model_that_it_cannot_size(model, message, tmp_path, capsys):
    assert main(["check", *write(tmp_path, model), "--ranks", "2"]) == 2
    assert message in capsys.readouterr().err
