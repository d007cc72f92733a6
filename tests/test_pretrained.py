"""Five ordinary mistakes, with a pretrained model under TRL. The job's own console must lead to the fix."""

import pytest

from tests import jobs

pytestmark = [pytest.mark.live, pytest.mark.slow]
MISTAKES = {
    "bad-row": ("grpo", "error[rank-raised]", "int(wanted)", "print row 5;"),
    "masked": ("sft", "warning[labels-masked]", "One such batch was rows [", "trainer.train_dataset"),
    "rate": ("sft", "warning[loss-diverges]", "lower the learning rate from 0.5"),
    "equal-rewards": ("grpo", "warning[reward-never-varies]", "has_answer_tag gave every completion"),
}


def verdict(work, *words):
    model = f"--model={jobs.download('distilbert/distilgpt2')}"
    job = jobs.run(work, "post_training.py", [*jobs.torchrun(), "train.py", *words, model, "--rate=0.5"])
    return " ".join(job.console.split())


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake(mistake, tmp_path):
    trainer, label, *texts = MISTAKES[mistake]
    said = verdict(tmp_path, mistake, f"--trainer={trainer}").rpartition(f"zerowatch: {label}")
    assert said[1] and [text for text in texts if text not in said[2]] == []


def test_a_resume_with_another_lora_rank(tmp_path):
    assert "FINISHED" in verdict(tmp_path, "resume")
    said = verdict(tmp_path, "resume", "--lora-r=16", "--resume=out/checkpoint-3").rpartition("zerowatch: error")[2]
    assert "set r=8" in said and "Changed since: lora_r 8 -> 16" in said
