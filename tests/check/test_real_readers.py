"""`check` refuses a file exactly where the library that reads it does, on each stack."""

import json
import os
import subprocess

import pytest
import yaml

from tests import jobs
from tests.check.checking import pins, write
from zerowatch._check import configuration_findings, schema
from zerowatch._check.configs import read_configs
from zerowatch._check.job import Job
from zerowatch._errors import UnreadableInput

READERS = """
import inspect, json, sys
from deepspeed.runtime import lr_schedules
from accelerate.commands.config.config_args import ClusterConfig, load_config_from_file
from accelerate.commands.launch import launch_command_parser
from deepspeed.runtime.config import DeepSpeedConfig
from deepspeed.runtime.zero.config import DeepSpeedZeroConfig
from transformers.integrations.deepspeed import HfTrainerDeepSpeedConfig

def is_refused(path):
    reader = HfTrainerDeepSpeedConfig if path.endswith("-auto.json") else DeepSpeedConfig
    try:
        (load_config_from_file if path.endswith(".yaml") else reader)(path)
    except Exception:
        return True
    return False

fields = DeepSpeedZeroConfig.model_fields
print("RESULT", json.dumps({
    "refused": {path: is_refused(path) for path in sys.argv[1:]},
    "zero": [*fields, *(field.alias for field in fields.values() if field.alias)],
    "schedulers": {name: list(inspect.signature(value).parameters)[1:] for name, value in vars(lr_schedules).items()
                   if name.startswith("Warmup")},
    "accelerate": list(ClusterConfig.__dataclass_fields__),
    "launcher": list(vars(launch_command_parser().parse_args(["train.py"]))),
}))
"""
SOUND = {"count": 1, "switch": False, "device": "cpu", "section": None, "other": "auto"}
ODD = {
    "zero_optimization.reduce_bucket_size": [5e8, "5e8", "500", 0.5, -1, [1], "auto"],
    "zero_optimization.overlap_comm": ["true", "False", 1, 2, "maybe"],
    "zero_optimization.offload_param": ["cpu", True, {}],
    "zero_optimization.offload_optimizer.device": ["CPU", "gpu", "none", "auto"],
    "zero_optimization": [[3], 3, "3"],
    "fp16.loss_scale_window": [0.5, 1e3],
    "bf16": [True],
}
TEXTS = [
    '{"train_batch_size": SIZE}',
    '{"train_batch_size": SIZE,}',
    '// a comment\n{"train_batch_size": SIZE}',
    "{'train_batch_size': SIZE}",
    '\ufeff{"train_batch_size": SIZE}',
    '{"train_batch_size": SIZE, "train_batch_size": SIZE}',
    '{"train_batch_size": SIZE',
]


def with_setting(dotted, value):
    for key in reversed(dotted.split(".")):
        value = {key: value}
    return {"train_batch_size": 1, **value}


def cases():
    files = {}
    for path, keys in schema.SECTIONS.items():
        for name, key in (*keys.items(), ("no_such_key", schema.Key("count"))):
            files[f"{path}.{name}.json"] = with_setting(f"{path}.{name}", 0 if key.gone else SOUND[key.type])
    files["zero_optimization.zeropp_loco_param.json"] = with_setting("zero_optimization.zeropp_loco_param", {})
    for name in (*(name for name, key in schema.TOP.items() if key.gone), "no_such_key"):
        files[f"{name}.json"] = with_setting(name, {"enabled": False})
    files["zero_optimization.compute_grad_norm.json"] = with_setting("zero_optimization.compute_grad_norm", True)
    for dotted, values in ODD.items():
        files |= {f"{dotted}-{number}.json": with_setting(dotted, value) for number, value in enumerate(values)}
    for number, text in enumerate(TEXTS):
        files[f"text{number}.json"] = text.replace("SIZE", "1")
        files[f"text{number}-auto.json"] = text.replace("SIZE", '"auto"')
    for name in (*schema.ACCELERATE, "no_such_key"):
        machine = {"compute_environment": "LOCAL_MACHINE", "distributed_type": "MULTI_GPU"}
        files[f"{name}.yaml"] = yaml.safe_dump({name: None, **machine})
    return files | {"untyped.yaml": "num_machines: 1"}


def is_refused(path, versions):
    try:
        findings = configuration_findings(Job(read_configs([path], None), versions, None, None))
    except UnreadableInput:
        return True
    return any(finding.severity == "error" for finding in findings)


@pytest.mark.long
@pytest.mark.parametrize(
    "stack", ["current", *(pytest.param(name, marks=pytest.mark.slow) for name in ("2024-10", "2025-02", "2025-11"))]
)
def test_check_agrees_with_the_real_readers(stack, tmp_path):
    paths, versions = write(tmp_path, cases()), pins(stack)
    command = [jobs.stack(stack) / "python", "-c", READERS, *paths]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **jobs.JOB_ENV})
    assert done.returncode == 0, done.stderr[-3000:]
    real = json.loads(done.stdout.partition("RESULT ")[2])
    assert 20 < sum(real["refused"].values()) < len(paths) / 2
    disagreeing = {os.path.basename(path) for path in paths if is_refused(path, versions) != real["refused"][path]}
    assert disagreeing == set()
    assert set(real["zero"]) <= schema.SECTIONS["zero_optimization"].keys()
    assert set(real["accelerate"]) <= schema.ACCELERATE.keys()
    assert all(keys.keys() == set(real["schedulers"][name]) for name, keys in schema.SCHEDULERS.items())
    # A key of deepspeed_config is read if the launcher has an argument of its name.
    assert schema.ACCELERATE_DEEPSPEED.keys() <= set(real["launcher"])
    of_deepspeed = {*schema.TOP, *schema.SECTIONS["zero_optimization"]}
    assert of_deepspeed & set(real["launcher"]) <= schema.ACCELERATE_DEEPSPEED.keys()
