"""`check FOLDER`, on what real jobs saved, and on damaged copies of that."""

import json
import pickle
import shutil
import subprocess
import sys
import time
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests import jobs
from zerowatch._cli import main

pytestmark = pytest.mark.live
OPTIMIZER, MODEL = "zero_pp_rank_{}_mp_rank_00_optim_states.pt", "zero_pp_rank_{}_mp_rank_00_model_states.pt"


@pytest.fixture
def out(saved, tmp_path):
    return shutil.copytree(saved / "out", tmp_path / "out")


@pytest.fixture
def check(capsys):
    def run(*arguments):
        capsys.readouterr()  # importing DeepSpeed prints
        code = main(["check", "--json", *map(str, arguments)])
        report = json.loads(capsys.readouterr().out)
        assert code == any(finding["severity"] == "error" for finding in report["findings"])
        return [finding["cause"] for finding in report["findings"]], json.dumps(report)

    return run


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


@pytest.mark.parametrize("place", ["", "checkpoint-6", "checkpoint-6/global_step6"])
def test_a_sound_one_at_each_level(place, out, check):
    causes, text = check(out / place)
    assert causes == []
    assert "global_step6 (step 6, ZeRO stage 3 and DeepSpeed 0.20.3) can be resumed on exactly 2 ranks" in text


@pytest.mark.parametrize(
    ("settings", "saved_rank", "text"),
    [
        ("use_peft: false", None, None),
        ("use_peft: true\nlora_r: 8", 8, None),
        ("use_peft: true\nlora_r: 16", 8, "rank 8, and this job's lora_r is 16"),
        ("use_peft: true", 8, "is 16 by default"),
        ("finetuning_type: lora", 8, None),
        ("finetuning_type: full", 8, "holds an adapter"),
        ("use_peft: true", None, "holds a whole model"),
        ("num_processes: 4", None, "cannot be resumed on 4"),
        ("deepspeed: {zero_optimization: {stage: 2}}", None, "saved at ZeRO stage 3"),
    ],
)
def test_a_job_against_its_checkpoint(settings, saved_rank, text, out, check, tmp_path):
    (tmp_path / "sft.yaml").write_text(f"model_name_or_path: m\n{settings}\n")
    if saved_rank:
        (out / "checkpoint-6/adapter_config.json").write_text(json.dumps({"r": saved_rank}))
    causes, report = check(out, tmp_path / "sft.yaml")
    assert causes.count("checkpoint-mismatch") == bool(text), report
    assert text is None or text in report


def test_another_number_of_ranks(out, check):
    assert check(out, "--ranks", 2)[0] == []
    assert check(out, "--ranks", 4)[0] == ["checkpoint-mismatch"]


@pytest.mark.parametrize("names", [[OPTIMIZER], [MODEL], [OPTIMIZER, MODEL]])
def test_the_last_ranks_files_are_missed(names, out, check):
    for name in names:
        (out / "checkpoint-6/global_step6" / name.format(1)).unlink()
    causes, text = check(out)
    assert causes == ["checkpoint-incomplete"]
    assert names[0].format(1) in text and "no problem was found in checkpoint-4" in text


@pytest.mark.parametrize("size", [0, 1, 100, -30])
@pytest.mark.parametrize("name", [f"global_step6/{OPTIMIZER.format(0)}", "model.safetensors", "trainer_state.json"])
def test_a_file_that_is_cut_short(name, size, out, check):
    cut(out / "checkpoint-6" / name, size)
    causes, text = check(out / "checkpoint-6")
    assert causes == ["checkpoint-incomplete"] and name.rpartition("/")[2] in text


@pytest.mark.parametrize("name", [OPTIMIZER, MODEL])
def test_a_shard_from_another_step(name, out, check):
    shutil.copy(out / "checkpoint-4/global_step4" / name.format(1), out / "checkpoint-6/global_step6")
    causes, text = check(out)
    assert causes == ["checkpoint-mixed"] and "4 for rank 1 and 6 for rank 0" in text


@pytest.mark.parametrize(
    ("content", "causes"),
    [
        (b"global_step6\r\n", []),
        (b"global_step7", ["checkpoint-incomplete"]),
        (b"", ["checkpoint-incomplete"]),
        (b"\xef\xbb\xbfglobal_step6", ["checkpoint-incomplete"]),  # DeepSpeed takes the mark for a part of the name
        (None, ["nothing-resumed"]),
    ],
)
def test_latest(content, causes, out, check):
    latest = out / "checkpoint-6/latest"
    latest.unlink() if content is None else latest.write_bytes(content)
    found, text = check(latest.parent)
    assert found == causes and (not causes or "write global_step6 into" in text)


def test_all_optimizer_files_from_another_step(out, check):
    for rank in range(2):
        shutil.copy(out / "checkpoint-4/global_step4" / OPTIMIZER.format(rank), out / "checkpoint-6/global_step6")
    assert check(out)[0] == ["checkpoint-mixed"]


def test_trainers_own_files(out, check):
    shutil.copy(out / "checkpoint-2/trainer_state.json", out / "checkpoint-4")
    cut(out / "checkpoint-2/rng_state_1.pth", 100)
    (out / "checkpoint-8").mkdir()
    shutil.copy(out / "checkpoint-6/model.safetensors", out / "checkpoint-8/model-00001-of-00002.safetensors")
    for place, said in (("checkpoint-4", "from step 2"), ("checkpoint-2", "rng_state_1"), ("", "00002-of-00002")):
        causes, text = check(out / place)
        assert set(causes) == {"checkpoint-incomplete"} and said in text and "can be resumed" not in text
    assert main(["check", str(out / "checkpoint-6/training_args.bin")]) == 2


def test_empty_weights_and_a_missing_part(tmp_path, check):
    import torch
    from safetensors.torch import save_file

    save_file({"norm.weight": torch.ones(4), "up.weight": torch.empty(0)}, tmp_path / "model.safetensors")
    torch.save({"up.weight": torch.empty(0)}, tmp_path / "pytorch_model.bin")
    for name in ("model.safetensors", "pytorch_model.bin"):
        assert check(tmp_path / name)[0] == ["saved-partitioned"]
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": {"a": "model-2.safetensors"}}')
    assert check(tmp_path)[0] == ["checkpoint-incomplete", "saved-partitioned"]


def test_nothing_is_unpickled_and_torch_is_not_imported(out, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    with zipfile.ZipFile(out / "checkpoint-6/global_step6" / MODEL.format(1), "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({"global_steps": 5, "x": Trap()}, 2))
    code = "import sys; from zerowatch._cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", code, "check", out], capture_output=True, text=True, check=True)
    assert "5 for rank 1" in done.stdout and not (tmp_path / "sprung").exists()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([f"global_step6/{OPTIMIZER.format(0)}", "model.safetensors"]),
    st.integers(-3000, 3000),
    st.binary(min_size=1, max_size=8),
)
def test_damage_anywhere_gives_an_answer(saved, out, check, name, place, junk):
    data = bytearray((saved / "out/checkpoint-6" / name).read_bytes())
    data[place : place + len(junk) or None] = junk
    (out / "checkpoint-6" / name).write_bytes(data)
    assert set(check(out / "checkpoint-6")[0]) <= {"checkpoint-incomplete", "checkpoint-mixed", "saved-partitioned"}


def test_a_folder_of_something_else(tmp_path, capsys):
    assert main(["check", str(tmp_path)]) == 2
    assert "holds no checkpoint" in capsys.readouterr().err


@pytest.mark.long
def test_stage_2(warm, tmp_path, check):
    warm.start(jobs.TESTS / "scenarios/saves_checkpoints.py", tmp_path, ["--stage=2"], jobs.rank_envs())
    assert warm.wait() == [0, 0]
    causes, text = check(tmp_path / "out")
    assert causes == [] and "ZeRO stage 2" in text and "exactly 2 ranks" in text
    (tmp_path / "out/checkpoint-6/global_step6/mp_rank_00_model_states.pt").unlink()
    assert check(tmp_path / "out")[0] == ["checkpoint-incomplete"]


@pytest.mark.slow
def test_1024_shards_of_a_model_with_400_weights(saved, tmp_path, check):
    import torch

    source, tag = saved / "out/checkpoint-6/global_step6", tmp_path / "global_step6"
    tag.mkdir()
    state = torch.load(source / MODEL.format(0), weights_only=False)
    state |= {"dp_world_size": 1024, "module": {f"layers.{n}.weight": torch.empty(0) for n in range(400)}}
    torch.save(state, tmp_path / "model")
    state = torch.load(source / OPTIMIZER.format(0), weights_only=False)
    state["optimizer_state_dict"]["partition_count"] = 1024
    torch.save(state, tmp_path / "optimizer")
    for rank in range(1024):
        (tag / MODEL.format(rank)).symlink_to(tmp_path / "model")
        (tag / OPTIMIZER.format(rank)).symlink_to(tmp_path / "optimizer")
    began = time.process_time()
    causes, text = check(tag)
    assert causes == [] and "exactly 1,024 ranks" in text
    assert time.process_time() - began < 10
