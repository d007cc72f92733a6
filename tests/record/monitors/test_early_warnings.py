import pytest

from tests import jobs


@pytest.mark.live
@pytest.mark.long
def test_strict_stops_the_job_before_it_writes_empty_weights(tmp_path):
    job = jobs.run(tmp_path, "empty_state_dict.py", [*jobs.torchrun(), "train.py"], {"ZEROWATCH_STRICT": "1"})
    assert job.process.returncode == 1
    assert "EVIDENCE" not in job.console
    assert not (tmp_path / "out" / "model.pt").exists()
    assert [(f["cause"], f["severity"]) for f in jobs.explain(job.recording)["findings"]] == [
        ("saved-partitioned", "error")
    ]
