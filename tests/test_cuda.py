"""These need a GPU and a CUDA build of torch, and skip without."""

import re
import shutil

import pytest

from tests import jobs

pytestmark = [pytest.mark.cuda, pytest.mark.live]
ON_GPU = {"DS_ACCELERATOR": "cuda"}


@pytest.fixture(autouse=True, scope="module")
def _needs_a_gpu():
    if not shutil.which("nvidia-smi") or not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")


def test_a_batch_left_on_the_cpu(tmp_path):
    job = jobs.run(tmp_path, "on_cuda.py", [*jobs.torchrun(1), "train.py", "--mismatch"], ON_GPU)
    top = jobs.explain(job.recording)["findings"][0]
    assert (top["cause"], top["modules"]) == ("misplaced-input", ["embed"])
    assert top["summary"] == "an input on cpu reached a module on cuda:0"


def test_no_synchronisation_is_added(tmp_path):
    counts = []
    for value in (None, "1"):
        job = jobs.run(
            tmp_path / str(value), "on_cuda.py", [*jobs.torchrun(1), "train.py"], {**ON_GPU, "ZEROWATCH": value}
        )
        counts.append(int(re.search(r"SYNCHRONISATIONS (\d+)", job.console)[1]))
    assert counts[0] == counts[1] > 0  # DeepSpeed has some of its own, which shows that they are being counted
