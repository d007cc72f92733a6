import pytest

from tests.jobs import ROOT
from zerowatch._known.silent_bugs import SILENT_BUGS, Setup, bugs_met

WARM_UP = {"scheduler": {"type": "WarmupLR", "params": {}}, "optimizer": {"params": {"lr": 2e-5}}}
HPZ = {"zero_optimization": {"zero_hpz_partition_size": 8}}
REDUCING = {"zero_optimization": {"stage3_use_all_reduce_for_fetch_params": True}}


# What the job has, a release with the bug, and one without.
@pytest.mark.parametrize(
    ("facts", "bad", "good"),
    [
        ({"accumulation": 2, "has_trainer": True}, {"transformers": "4.48.3"}, {"transformers": "4.49.0"}),
        ({"accumulation": 2, "has_trainer": True}, {"deepspeed": "0.18.3"}, {"deepspeed": "0.18.2"}),
        ({"stale": {"last-micro-batch": ["a"]}}, {"deepspeed": "0.19.9"}, {"deepspeed": "0.20.2"}),
        ({"has_lost_buffers": True}, {"transformers": "5.5.3"}, {"transformers": "5.6.0"}),
        ({"config": HPZ, "has_loaded": True}, {"deepspeed": "0.18.2"}, {"deepspeed": "0.18.3"}),
        ({"config": WARM_UP}, {"deepspeed": "0.17.1"}, {"deepspeed": "0.17.2"}),
        ({"config": REDUCING, "has_uneven_weight": True}, {"deepspeed": "0.19.3"}, {"deepspeed": "0.19.4"}),
        ({"is_on_cuda": True}, {"deepspeed": "0.18.7"}, {"deepspeed": "0.18.7", "torch": "2.9.1"}),
    ],
)
def test_it_takes_both_the_release_and_the_condition(facts, bad, good):
    plain, others = {"config": {}, "accumulation": 1, "has_trainer": False}, {"transformers": "4.57.1", "torch": "2.13"}
    assert len(list(bugs_met(Setup(**plain | facts), others | bad))) == 1
    assert list(bugs_met(Setup(**plain | facts), others | good)) == []
    assert list(bugs_met(Setup(**plain), others | bad)) == []


def test_each_is_on_the_page():
    page = (ROOT / "docs/learning.md").read_text()
    assert [bug.what for bug in SILENT_BUGS if bug.what[1:] not in page] == []
