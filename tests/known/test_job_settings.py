"""Advice is never what is set already, nor what the job's releases and other settings rule out."""

import pytest

from zerowatch._known.job_settings import JobSettings

ON = "expandable_segments:True"


@pytest.mark.parametrize(
    ("torch", "variables", "advice"),
    [
        ("2.13.0", {}, f"set PYTORCH_CUDA_ALLOC_CONF={ON}"),
        ("2.13.0", {"PYTORCH_ALLOC_CONF": ON}, None),
        ("2.6.0", {"PYTORCH_ALLOC_CONF": ON}, f"set PYTORCH_CUDA_ALLOC_CONF={ON}"),
        ("2.6.0", {"PYTORCH_CUDA_ALLOC_CONF": f"max_split_size_mb:64,{ON}"}, None),
        ("2.13.0", {"PYTORCH_ALLOC_CONF": "max_split_size_mb:64"}, f"add {ON} to PYTORCH_ALLOC_CONF"),
    ],
)
def test_expandable_segments(torch, variables, advice):
    assert JobSettings({"torch": torch}, variables).expand_segments == advice


@pytest.mark.parametrize(
    ("gathers", "uses_vllm", "can"), [(True, False, True), (True, True, False), (False, False, False)]
)
def test_generating_without_a_gather(gathers, uses_vllm, can):
    trainer = {"ds3_gather_for_generation": gathers, "use_vllm": uses_vllm}
    assert JobSettings({"vllm": "0.11.0"}, trainer=trainer).can_generate_ungathered == can


def test_grouping_by_length():
    old, new = (JobSettings({"transformers": version}, trainer={"seed": 1}) for version in ("4.57.1", "5.27.1"))
    assert (old.group_by_length, new.group_by_length.partition("=")[0]) == (
        "group_by_length=True",
        "train_sampling_strategy",
    )
    assert JobSettings(trainer={"train_sampling_strategy": "group_by_length"}).group_by_length is None


@pytest.mark.parametrize(
    ("version", "offload", "pins"),
    [("0.19.4", {}, False), ("0.19.5", {}, True), ("0.19.5", {"pin_memory": False}, False)],
)
def test_pinning(version, offload, pins):
    config = {"zero_optimization": {"offload_param": {"device": "cpu", **offload}}}
    assert JobSettings({"deepspeed": version}, deepspeed=config).pins("offload_param") == pins
