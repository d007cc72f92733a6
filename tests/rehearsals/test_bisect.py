"""Searches on real ranks. No test here reaches an index: releases come from a folder."""

import json
import re
import shutil
import signal
import subprocess

import pytest

from tests import jobs, schema
from tests.catalogue import SCENARIOS
from tests.expectations import stored
from tests.rehearsals import releases
from tests.rehearsals.workspace import environment, lay_out, rehearse
from zerowatch._cli import main

pytestmark = pytest.mark.live
LAUNCH = "torchrun --nproc-per-node 8 search.py"
LOOP = {
    "train_micro_batch_size_per_gpu": 1,
    "zero_optimization": {"stage": 3, "stage3_param_persistence_threshold": 0, "overlap_comm": False},
}


@pytest.fixture
def work(tmp_path):
    work = lay_out(tmp_path / "work", rows=40)
    (work / "loop.json").write_text(json.dumps(LOOP, indent=2))
    (work / "notes.txt").write_text("mine")
    return work


def bisect(work, command, stack="current", options=(), **extra):
    before = {path: path.read_bytes() for path in work.rglob("*") if path.is_file()}
    variables = releases.environment(work.parent) | extra
    done = rehearse(work, command, stack, ("--json", *options), "bisect", **variables)
    assert {path: path.read_bytes() for path in work.rglob("*") if path.is_file()} == before
    done.report = schema.parsed(done.stdout) if done.stdout else {}
    changes = done.report["findings"][0]["changes"] if done.report.get("findings") else []
    done.verified = [(change["name"], change["value"]) for change in changes if change["verified"]]
    done.story = f"{done.stderr}\n{done.report.get('search')}"
    return done


def report_of_the_last(work):
    kept = max(work.parent.glob("runs/.rehearsals/[0-9]*"))
    assert main(["report", str(kept), "-o", str(work.parent / "page.html")]) == 0
    return (work.parent / "page.html").read_text()


@pytest.mark.long
def test_the_first_good_release_and_a_setting_are_found(work, tmp_path):
    releases.install(tmp_path, "meter", "1.0", releases.BAD)
    releases.publish(tmp_path, "meter", "1.1", releases.BAD)
    releases.publish(tmp_path, "meter", "1.2", releases.GOOD)
    releases.publish(tmp_path, "meter", "2.0", releases.GOOD, requires=["numpy>=99"])
    done = bisect(work, f"{LAUNCH} library")
    threshold = "zero_optimization.stage3_param_persistence_threshold"
    assert (done.returncode, done.verified[0]) == (1, ("meter", "==1.2")), done.story
    assert threshold in dict(done.verified), done.story
    assert (tmp_path / "site-packages/meter/__init__.py").read_text() == releases.BAD
    assert "<b>Verified in miniature:</b> pip install meter==1.2" in report_of_the_last(work)
    cure = next(cure for cure in done.report["search"]["cures"] if cure["change"]["name"] == threshold)
    subprocess.run(["patch", "loop.json"], input=f"{cure['diff']}\n", text=True, cwd=work, check=True)
    again = rehearse(work, f"{LAUNCH} library", **releases.environment(tmp_path))
    assert again.returncode == 0, again.story
    assert re.search(r"\(IndexError in meter width, from search.py:\d+\) is gone", again.stdout)
    page = report_of_the_last(work)
    assert "A rehearsal: search.py" in page
    assert "The rehearsal found no fault" in page and "<div>the first steps</div>" in page and "What cures" not in page


@pytest.mark.slow
def test_the_last_good_release_is_found(work, tmp_path):
    for version in ("0.8.0", "0.8.1", "0.9.0", "0.9.1", "0.9.2"):
        releases.publish(tmp_path, "meter", version, releases.GOOD if version <= "0.9.0" else releases.BAD)
    releases.install(tmp_path, "meter", "1.0", releases.BAD)
    done = bisect(work, f"{LAUNCH} library")
    assert done.verified[0] == ("meter", "==0.9.0"), done.story


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bad-row", "overwrites", "now-and-then"])
def test_nothing_cures_a_bad_row(kind, work):
    """Nor does luck, or a file that an earlier trial has left."""
    for _ in range(6):
        done = bisect(work, f"{LAUNCH} {kind}")
        if done.returncode:
            break
    search = done.report["search"]
    assert (done.returncode, done.verified, search["cut_short"]) == (1, [], None), done.story
    assert (search["failures"] < search["runs"]) == (kind == "now-and-then"), done.story
    assert "another problem" not in done.stderr
    assert "pip reaches no index" in search["not_tried"][0]


@pytest.mark.slow
def test_a_shell_script_is_searched_too(work, tmp_path):
    releases.install(tmp_path, "meter", "1.0", releases.BAD)
    (work / "job.sh").write_text(f"mkdir logs && {LAUNCH} library\n")
    done = bisect(work, "bash job.sh")
    assert "zero_optimization.stage3_param_persistence_threshold" in dict(done.verified), done.story


@pytest.mark.slow
def test_a_difference_from_a_reference_run_is_cured(work):
    done = bisect(work, "torchrun --nproc-per-node 8 silent.py offload sgd", _ZEROWATCH_NO_ADVICE="1")
    assert ("zero_optimization.offload_optimizer.device", "none") in done.verified, done.story
    assert "Each GPU then holds its share of the optimizer's state: 9.4 GiB" in str(done.report["search"]["cures"])


@pytest.mark.slow
def test_an_argument_that_skips_the_failing_work_is_no_cure(work):
    (work / "train.py").write_text(
        "import shutil, transformers\n"
        "class Tidy(transformers.TrainerCallback):\n"
        "    def on_save(self, args, state, control, **_):\n"
        "        if state.is_world_process_zero:\n"
        "            shutil.rmtree(f'out/checkpoint-{state.global_step}/global_step{state.global_step}')\n"
        "args = transformers.TrainingArguments('out', deepspeed='zero3.json', max_steps=2, eval_strategy='epoch',\n"
        "    save_strategy='epoch', load_best_model_at_end=True)\n"
        "model = transformers.AutoModelForCausalLM.from_pretrained('model')\n"
        "rows = [{'input_ids': [5, 6, 7], 'labels': [5, 6, 7]}] * 128\n"
        "transformers.Trainer(model, args, train_dataset=rows, eval_dataset=rows, callbacks=[Tidy()]).train()\n"
    )
    done = bisect(work, "torchrun --nproc-per-node 8 train.py")
    assert (done.returncode, done.verified) == (1, []), done.story
    assert "it skipped this: Trainer._load_best_model" in done.stderr


@pytest.mark.slow
def test_a_sound_job_has_nothing_to_search_for(work):
    assert bisect(work, f"{LAUNCH} sound").returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("recorded", ["token_out_of_range", "late_module"])
def test_a_recording_must_be_of_the_same_failure(recorded, tmp_path):
    work = shutil.copytree(jobs.TESTS / "scenarios", tmp_path / "work")
    shutil.copyfile(work / "token_out_of_range.py", work / "train.py")
    done = bisect(work, "torchrun --nproc-per-node 2 train.py", options=("--recording", str(stored(recorded))))
    is_same = recorded == "token_out_of_range"
    assert (done.returncode, "search" in done.report) == (1 if is_same else 2, is_same), done.story


@pytest.mark.slow
def test_an_interrupted_search_gives_its_answer_so_far(work, tmp_path):
    releases.install(tmp_path, "meter", "1.0", releases.BAD)
    (tmp_path / "tmp").mkdir()
    env = environment(work, TMPDIR=str(tmp_path / "tmp"), **releases.environment(tmp_path))
    words = ["zerowatch", "bisect", "--", *LAUNCH.split(), "library"]
    words = ["env", "--default-signal=INT", *words]  # a shell ignores it in a background job
    with subprocess.Popen(
        words, cwd=work, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as search:
        next(line for line in search.stderr if "stage3_max_reuse_distance" in line)
        search.send_signal(signal.SIGINT)
        answer = " ".join(search.communicate()[0].split())
    assert search.returncode == 1
    assert "verified: set zero_optimization.stage3_param_persistence_threshold" in answer
    assert "because it was interrupted" in answer
    assert list((tmp_path / "tmp").iterdir()) == []


# A scenario, and a setting that is known to cure it.
CURED_BY_A_SETTING = {
    "grpo_lora_deque": "ds3_gather_for_generation",
    "short_window": "gradient_accumulation_steps",
    "lora_float32_adapters": "threshold",
    "expert_lora": "zero.Init",
    "frozen_small_recompute": "reentrant",
    "padding_row_under_init": "zero.Init",
    "xavier_under_init": "zero.Init",
    "merge_lora": "zero.Init",
    "leaf_takes_keywords": "Block",
    "float_input_bf16": "bf16",
    "frozen_recompute": "reentrant",
    "frozen_recompute_inside": "reentrant",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CURED_BY_A_SETTING)
def test_a_scenario_is_cured_with_no_advice(name, tmp_path):
    scenario = SCENARIOS[name]
    work = shutil.copytree(jobs.TESTS / "scenarios", tmp_path / "work")
    command = f"torchrun --nproc-per-node 2 {scenario.file} {' '.join(scenario.args)}"
    pins = jobs.with_releases(scenario.stacks[0], scenario.pins)
    done = bisect(work, command, scenario.stacks[0], _ZEROWATCH_NO_ADVICE="1", **pins)
    assert any(CURED_BY_A_SETTING[name] in changed for changed, _ in done.verified), done.story
