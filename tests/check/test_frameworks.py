"""What people write for LLaMA-Factory, ms-swift, axolotl and TRL. The expected answers are model-labelled."""

import pytest

from tests.check.checking import codes, findings, write
from zerowatch._check import check

ZERO3 = {"zero_optimization": {"stage": 3, "gather_16bit_weights_on_model_save": True}, "bf16": {"enabled": "auto"}}
LLAMA_FACTORY = "model_name_or_path: m\nstage: sft\ntemplate: qwen\n"
SWIFT = "model: m\ndataset: d\ndeepspeed: zero3_offload\n"
AXOLOTL = "base_model: m\nbf16: auto\ngradient_checkpointing: true\n"
TRL = "model_name_or_path: m\nuse_peft: true\ngradient_checkpointing: true\n"
NOT_REENTRANT = "gradient_checkpointing_kwargs:\n  use_reentrant: false\n"
RECOMPUTE = "recompute-empty-param"


def serious(folder, text, deepspeed=ZERO3, stack="2025-11", **more):
    files = {"train.yaml": text} if text.startswith(SWIFT) else {"train.yaml": text, "ds.json": deepspeed}
    found = findings(folder, files, stack, **{"torch": "2.9.0", **more})
    return [finding for finding in found if finding.severity != "info"]


@pytest.mark.parametrize(
    ("sound", "added", "text"),
    [
        (LLAMA_FACTORY, "use_reentrant_gc: false", "set use_reentrant_gc to true"),
        (LLAMA_FACTORY, "pure_bf16: true", "LLaMA-Factory refuses pure_bf16"),
        (LLAMA_FACTORY, "quantization_bit: 8", "refuses this quantization"),
        (LLAMA_FACTORY + "load_best_model_at_end: true\n", "save_only_model: true", "Trainer refuses save_only_model"),
        (LLAMA_FACTORY, "use_muon: true", "every weight with AdamW"),
        (LLAMA_FACTORY + "lora_weight_decay: 0\nvit_learning_rate: 1\n", "learnig_rate: 0.1", "learning_rate is"),
        (SWIFT, "device_map: auto", "refuses a device_map"),
        (SWIFT, "optim: adafactor", "replaced by CPU Adam"),
        (SWIFT, "gradient_checkpointing_kwargs: {use_reentrant: false}", "frozen weights"),
        (AXOLOTL + NOT_REENTRANT, "adapter: qlora", "frozen weights"),
        (AXOLOTL + "device_map: auto\n", "optimizer: muon", "axolotl refuses"),
        (AXOLOTL + "micro_batch_size: 2\n", "micro_batch_size: 4", "appears twice"),
    ],
)
def test_one_line_breaks_a_sound_file(sound, added, text, tmp_path):
    assert serious(tmp_path, sound) == []
    (finding,) = serious(tmp_path, sound + added)
    assert text in str(finding)


def test_deepcompile_with_an_adapter(tmp_path):
    compiled = ZERO3 | {"compile": {"deepcompile": True}}
    (finding,) = serious(tmp_path, LLAMA_FACTORY, compiled)
    assert "0.19.6" in finding.fix
    assert serious(tmp_path, LLAMA_FACTORY + "finetuning_type: full", compiled) == []
    assert serious(tmp_path, LLAMA_FACTORY, compiled, stack="current") == []


def test_a_trainer_needs_the_zero_section_and_deepspeed_alone_does_not(tmp_path):
    plain = {"train_micro_batch_size_per_gpu": 8}
    (finding,) = serious(tmp_path, LLAMA_FACTORY + "deepspeed: ds.json", plain)
    assert "without zero_optimization" in finding.summary
    assert [each for each in findings(tmp_path, {"ds.json": plain}, "2025-11") if each.severity == "error"] == []


def test_a_batch_size_is_compared_under_its_own_name_and_at_its_line(tmp_path):
    (finding,) = serious(tmp_path, AXOLOTL + "micro_batch_size: 1", ZERO3 | {"train_micro_batch_size_per_gpu": 4})
    assert "micro_batch_size is 1" in finding.summary and finding.sites[1].frames[0].line == 4
    assert serious(tmp_path, AXOLOTL, ZERO3 | {"bf16": {"enabled": True}}) == []
    (finding,) = serious(tmp_path, LLAMA_FACTORY, ZERO3 | {"bf16": {"enabled": True}})
    assert "False by default" in finding.summary


def test_swift_derives_its_accumulation(tmp_path):
    more = {"stack": "2025-02", "transformers": "4.50.0", "ranks": 2}
    assert codes(serious(tmp_path, SWIFT, rows=20, **more)) == ["short-accumulation-window"]
    assert serious(tmp_path, SWIFT, rows=32, **more) == []


def test_the_deepspeed_file_is_found_from_the_projects_root_or_missed_aloud(tmp_path):
    (path,) = write(tmp_path, {"examples/lora/train.yaml": LLAMA_FACTORY + "deepspeed: examples/ds.json"})
    (missing,) = check([path], None, None, {}).findings
    assert "nothing about ZeRO was checked" in missing.summary
    write(tmp_path, {"examples/ds.json": ZERO3 | {"amp": {}}})
    assert "has no key amp" in check([path], None, None, {"deepspeed": "0.20.3"}).findings[0].summary


def test_json_in_a_string(tmp_path):
    text = """output_dir: o\nauto_find_batch_size: true\ndeepspeed: '{"zero_optimization": {"stage": 3}}'"""
    assert "auto_find_batch_size" in findings(tmp_path, {"t.yaml": text})[0].summary


@pytest.mark.parametrize(
    ("trl", "transformers", "lines", "is_warned"),
    [
        ("0.26.0", "4.57.1", "", False),
        ("0.26.0", "5.6.0", "", True),
        ("0.26.0", "4.57.1", NOT_REENTRANT, True),
        ("0.27.0", "4.57.1", "packing: true", True),
        ("0.27.0", "4.57.1", NOT_REENTRANT.replace("false", "true"), False),
        ("0.28.0", "4.57.1", NOT_REENTRANT + "packing: true", False),
        ("1.8.0", "4.57.1", "beta: 0.1", True),
        ("1.9.0", "5.6.0", NOT_REENTRANT + "beta: 0.1", False),
    ],
)
def test_the_reentrant_setting_in_effect(trl, transformers, lines, is_warned, tmp_path):
    assert (RECOMPUTE in str(serious(tmp_path, TRL + lines, trl=trl, transformers=transformers))) == is_warned


@pytest.mark.parametrize(
    ("text", "settings", "bad", "good", "said"),
    [
        (LLAMA_FACTORY, {}, {"deepspeed": "0.19.2"}, {"deepspeed": "0.19.3"}, "dtype-mismatch"),
        (AXOLOTL, {}, {"deepspeed": "0.18.5", "torch": "2.4.0"}, {"deepspeed": "0.18.5"}, "hook-version-skew"),
        (AXOLOTL, {}, {"deepspeed": "0.19.0", "torch": "2.2.0"}, {"torch": "2.2.0"}, "hook-version-skew"),
        (AXOLOTL, {"torch_autocast": {"enabled": True}}, {"deepspeed": "0.17.4"}, {}, "upstream-bug"),
        (AXOLOTL + "gradient_accumulation_steps: 2", {}, {"deepspeed": "0.18.3"}, {}, "silent-upstream-bug"),
    ],
)
def test_what_follows_from_versions_and_settings(text, settings, bad, good, said, tmp_path):
    def run(versions):
        files = {"t.yaml": text, "ds.json": ZERO3 | settings}
        found = findings(tmp_path, files, "2025-11", **{"torch": "2.9", **versions})
        return codes(finding for finding in found if finding.severity != "info")

    assert (run(bad), run(good)) == ([said], [])
