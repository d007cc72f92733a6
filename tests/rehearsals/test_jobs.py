"""Commands that were written for GPUs, rehearsed as they are."""

import json
import shutil
import subprocess
import sys
import tempfile

import pytest

from tests import jobs
from tests.rehearsals.workspace import HERE, lay_out, rehearse

pytestmark = pytest.mark.live
ACCELERATE = "accelerate launch --config_file zero3.yaml"
COMMON = "--model_name_or_path model --output_dir out --bf16 true --per_device_train_batch_size 4 --report_to wandb"


@pytest.fixture
def work(tmp_path):
    return lay_out(tmp_path / "work")


def sound(done):
    assert done.returncode == 0, done.story
    return json.loads(done.stdout)


def fault(done):
    assert done.returncode == 1, done.story
    finding = json.loads(done.stdout)["findings"][0]
    assert not [
        frame for site in finding["sites"] for frame in site["frames"] if "zerowatch" in frame["file"].split("/")
    ]
    return finding


@pytest.mark.long
def test_a_whole_life_of_trl_s_sft(work):
    settings = "--gradient_accumulation_steps 4 --eval_strategy steps --eval_steps 10 --save_steps 10 --push_to_hub"
    report = sound(rehearse(work, f"trl sft --accelerate_config zero3.yaml {COMMON} --dataset_name stories {settings}"))
    assert len(report["examined"]) == 8 + 5, report["not_examined"]  # all stages but generation, and all comparisons
    assert "each device needs at least" in report["findings"][0]["summary"]
    (kept,) = work.parent.glob("runs/.rehearsals/[0-9]*")
    assert "rehearsal" in jobs.explain(kept)["notes"][0]
    assert jobs.zerowatch("explain", work.parent / "runs").returncode == 2  # it is not taken for a real run


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [
        "dpo --dataset_name pairs",
        "kto --dataset_name votes --use_peft",
        "reward --dataset_name pairs",
        "grpo --dataset_name prompts --reward_model_name_or_path model",
    ],
    ids=lambda script: script.split()[0],
)
def test_trl_s_other_scripts(script, work):
    name, settings = script.split(" ", 1)
    assert (
        "the final save"
        in sound(rehearse(work, f"trl {name} --accelerate_config zero3.yaml {COMMON} {settings}"))["examined"]
    )


@pytest.mark.slow
@pytest.mark.parametrize(("stack", "mode"), [("current", "colocate"), ("current", "server"), ("2025-11", "server")])
def test_grpo_with_vllm(stack, mode, work):
    report = sound(
        rehearse(work, f"{ACCELERATE} grpo.py use_vllm=True vllm_mode='{mode}' gradient_accumulation_steps=2", stack)
    )
    assert "generation" in report["examined"]
    assert "vLLM" in str(report["rehearsal"]["replaced"])


@pytest.mark.slow
def test_the_short_window_of_grpo_with_vllm_is_found_at_its_real_step(work):
    """3,000 prompts with 8 answers each are 375 batches on each of 8 ranks."""
    command = f"{ACCELERATE} grpo.py use_vllm=True gradient_accumulation_steps=4 num_train_epochs=2"
    finding = fault(rehearse(work, command, "2025-02"))
    assert (finding["cause"], finding["step"]) == ("short-accumulation-window", 94)
    assert "372 instead of 375" in finding["fix"]


@pytest.mark.slow
def test_without_a_short_window_none_is_invented(work):
    command = f"{ACCELERATE} grpo.py use_vllm=True gradient_accumulation_steps=5 num_train_epochs=2"
    assert "an epoch's end" in sound(rehearse(work, command, "2025-02"))["examined"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "import flash_attn_2_cuda",
        "import torch; torch.cuda.current_stream()",
        "import torch; assert torch.cuda.is_available()",
        "import transformers; transformers.AutoModel.from_pretrained('model').layers[20]",
    ],
)
def test_a_limit_of_the_rehearsal_is_not_the_job_s_fault(line, work):
    (work / "train.py").write_text(line)
    done = rehearse(work, "python train.py")
    report = json.loads(done.stdout)
    assert (done.returncode, report["findings"]) == (2, []), done.story
    assert "train.py:1" in report["rehearsal"]["limit"]


@pytest.mark.slow
@pytest.mark.parametrize("size", [(), ("--full-size",)], ids=["miniature", "full-size"])
def test_a_model_is_fetched_from_the_hub(size, work, tmp_path):
    command = (
        "trl sft --accelerate_config zero3.yaml --model_name_or_path distilbert/distilgpt2 --dataset_name stories "
        "--max_steps 2"
    )
    done = rehearse(work, command, options=("--json", *size), HF_HUB_OFFLINE="0", HF_HUB_CACHE=str(tmp_path / "cache"))
    assert "the first steps" in sound(done)["examined"]
    assert ("parameters" in done.stderr, (tmp_path / "cache").exists()) == (not size, False)


@pytest.mark.slow
def test_rows_are_fetched_for_a_dataset_that_the_job_cannot_reach(work):
    """The sandbox has a /dev/shm of its own, so inside it this folder's name can only mean a dataset of the Hub."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as hub:
        shutil.copytree(work / "stories", f"{hub}/stories")
        (work / "someone").symlink_to(hub)
        command = f"trl sft --deepspeed zero3.json {COMMON} --dataset_name someone/stories --dataset_train_split train"
        done = rehearse(work, command, options=("--json", "--no-references"))
    assert "the dataset someone/stories by its first rows" in sound(done)["rehearsal"]["replaced"]
    assert "two ranks stand for 8 (a guess" in done.stderr


@pytest.mark.slow
def test_a_script_that_no_launcher_starts_loads_no_model(work):
    (work / "train.py").write_text("import transformers; transformers.AutoModel.from_pretrained('model')")
    done = rehearse(work, "env A=1 python train.py")
    assert (done.returncode, "without torchrun" in done.stderr) == (2, True), done.story


@pytest.mark.slow
def test_groups_that_do_not_divide_the_real_batch_are_refused(work):
    assert "(64)" in fault(rehearse(work, f"{ACCELERATE} grpo.py num_generations=6"))["error"]


@pytest.mark.slow
def test_an_ordinary_script_s_habits(work):
    done = rehearse(work, "torchrun --nproc-per-node 8 habits.py")
    assert "comparing the job with itself without ZeRO-3" in sound(done)["examined"], done.story


@pytest.mark.slow
def test_many_architectures(work):
    shutil.copyfile(HERE / "architectures.py", work / "architectures.py")
    subprocess.run([sys.executable, "architectures.py", "write"], cwd=work, check=True)
    done = rehearse(
        work,
        "torchrun --nproc-per-node 8 architectures.py train",
        options=("--json", "--no-references", "--minutes", "30"),
    )
    sound(done)
    names = [folder.name for folder in (work / "models").iterdir()]
    assert len(names) >= 30
    assert [name for name in names if f"trained {name}" not in done.log] == []
