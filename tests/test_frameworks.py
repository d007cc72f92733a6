"""LLaMA-Factory, ms-swift and Lightning, each started by its own command, healthy and with a planted fault."""

import json
import os
import re
import subprocess

import pytest
import yaml

from tests import jobs
from tests.expectations import check_sound
from tests.rehearsals import workspace

pytestmark = [pytest.mark.live, pytest.mark.slow]
ZERO_3 = {
    "zero_optimization": {"stage": 3, "reduce_bucket_size": 5_000_000, "stage3_param_persistence_threshold": 0},
    "train_micro_batch_size_per_gpu": "auto",
    "gradient_accumulation_steps": "auto",
    "optimizer": {"type": "AdamW", "params": {"lr": "auto", "torch_adam": True}},
    "scheduler": {
        "type": "WarmupLR",
        "params": {"warmup_min_lr": "auto", "warmup_max_lr": "auto", "warmup_num_steps": "auto"},
    },
}
TRAINING = {
    "deepspeed": "ds.json",
    "output_dir": "out",
    "max_steps": 3,
    "per_device_train_batch_size": 1,
    "gradient_accumulation_steps": 1,
    "report_to": "none",
    "ddp_backend": "gloo",
}
TINY_MODEL = """
import sys, transformers as t
words = t.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
words.add_special_tokens({"additional_special_tokens": ["<|im_start|>", "<|im_end|>"]})
sizes = dict(hidden_size=16, intermediate_size=32, num_hidden_layers=2, num_attention_heads=2, num_key_value_heads=2)
t.Qwen2ForCausalLM(t.Qwen2Config(vocab_size=len(words), **sizes)).save_pretrained("model")
words.save_pretrained("model")
"""


def launch(work, command, env):
    (work / "ds.json").write_text(json.dumps(ZERO_3))
    rows = [{"instruction": f"What follows {n}?", "input": "", "output": f"It is {n + 1}."} for n in range(16)]
    (work / "rows.json").write_text(json.dumps(rows))
    env = {
        **jobs.on_cpus(work),
        "NPROC_PER_NODE": 2,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": jobs.free_port(),
        **env,
    }
    return jobs.run(work, None, command, env, "frameworks")


def check_job(job, framework, setting):
    """`setting` is what the fix must name. None for a healthy job."""
    report = jobs.explain(job.recording)
    gaps = [note for note in report["notes"] if not note.startswith("next step")]
    assert (report["run"]["world"], gaps) == (2, []), job.console[-4000:]
    if setting is None:
        assert (job.process.returncode, "zerowatch:" in job.console) == (0, False), job.console[-4000:]
        check_sound(report)
        return
    (finding,) = report["findings"]
    assert (finding["cause"], finding["confidence"]) == ("released-during-recompute", "established")
    assert (finding["sites"][0]["framework"], setting in finding["fix"]) == (framework, True)
    assert finding["sites"][0]["frames"]
    assert re.findall(r"zerowatch: error\S*", job.console) == ["zerowatch: error[released-during-recompute]:"]


@pytest.mark.parametrize("is_reentrant", [True, False], ids=["healthy", "planted"])
def test_distilgpt2_under_llama_factory(is_reentrant, tmp_path):
    (tmp_path / "dataset_info.json").write_text(json.dumps({"rows": {"file_name": "rows.json"}}))
    settings = {"model_name_or_path": jobs.download("distilbert/distilgpt2"), "stage": "sft", "do_train": True}
    settings |= {"finetuning_type": "lora", "lora_target": "c_attn", "dataset": "rows", "dataset_dir": "."}
    settings |= {"template": "default", "use_reentrant_gc": is_reentrant}
    (tmp_path / "sft.yaml").write_text(yaml.safe_dump(TRAINING | settings))
    job = launch(tmp_path, ["llamafactory-cli", "train", "sft.yaml"], {"FORCE_TORCHRUN": 1, "DISABLE_VERSION_CHECK": 1})
    check_job(job, "llamafactory", None if is_reentrant else "use_reentrant_gc: true")


@pytest.mark.parametrize("is_reentrant", [True, False], ids=["healthy", "planted"])
def test_ms_swift(is_reentrant, tmp_path):
    jobs.download("distilbert/distilgpt2")
    python = jobs.stack("frameworks") / "python"
    subprocess.run([python, "-c", TINY_MODEL], cwd=tmp_path, env=os.environ | jobs.JOB_ENV, check=True)
    settings = {"model": "model", "model_type": "qwen2", "template": "qwen", "dataset": "rows.json"}
    settings |= {
        "torch_dtype": "float32",
        "fp16": False,
        "bf16": False,
        "check_model": False,
        "dataloader_num_workers": 0,
    }
    settings |= {"gradient_checkpointing_kwargs": {"use_reentrant": is_reentrant}}
    (tmp_path / "sft.yaml").write_text(yaml.safe_dump(TRAINING | settings))
    job = launch(tmp_path, ["swift", "sft", "sft.yaml"], {"USE_HF": 1, "MODELSCOPE_CACHE": tmp_path / "cache"})
    check_job(job, "swift", None if is_reentrant else '{"use_reentrant": true}')


@pytest.mark.parametrize("fault", ["--none", "--in-step", "--in-setup"])
def test_lightning(fault, tmp_path):
    env = {"MASTER_ADDR": "127.0.0.1", "LOCAL_SIZE": 2}
    job = jobs.run(tmp_path, "under_lightning.py", ["python", "train.py", fault], env, "frameworks")
    report = jobs.explain(job.recording)
    gaps = [note for note in report["notes"] if not note.startswith("next step")]
    assert (report["run"]["world"], gaps) == (2, []), job.console[-4000:]
    if fault == "--none":
        assert (job.process.returncode, "zerowatch:" in job.console) == (0, False), job.console[-4000:]
        check_sound(report)
    else:
        assert [(finding["cause"], finding["ranks"]) for finding in report["findings"]] == [
            ("weight-used-ungathered", [0, 1])
        ]
        assert re.findall(r"zerowatch: error\S*", job.console) == ["zerowatch: error[weight-used-ungathered]:"]


@pytest.mark.parametrize("framework", ["llamafactory-cli train", "swift sft"])
def test_a_command_for_gpus_is_rehearsed(framework, tmp_path):
    work = workspace.lay_out(tmp_path / "work")
    rows = [{"instruction": workspace.text(n), "input": "", "output": workspace.text(n + 1)} for n in range(2000)]
    (work / "rows.json").write_text(json.dumps(rows))
    (work / "dataset_info.json").write_text(json.dumps({"rows": {"file_name": "rows.json"}}))
    settings = {"deepspeed": "zero3.json", "output_dir": "out", "bf16": True, "gradient_accumulation_steps": 8}
    settings |= {"save_steps": 10, "template": "default"}
    if framework == "swift sft":
        settings |= {"model": "model", "model_type": "llama", "dataset": "rows.json", "check_model": False}
    else:
        settings |= {"model_name_or_path": "model", "stage": "sft", "do_train": True, "finetuning_type": "full"}
        settings |= {"dataset": "rows", "dataset_dir": ".", "preprocessing_num_workers": 16}
    (work / "sft.yaml").write_text(yaml.safe_dump(settings))
    (tmp_path / "torchaudio.py").touch()  # LLaMA-Factory imports it, and its wheel needs a CUDA torch
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    done = workspace.rehearse(
        work, f"{framework} sft.yaml", "frameworks", PYTHONPATH=path, DISABLE_VERSION_CHECK="1", USE_HF="1"
    )
    assert done.returncode == 0, done.story
    assert {"the first steps", "a checkpoint", "a resume"} <= set(json.loads(done.stdout)["examined"])
