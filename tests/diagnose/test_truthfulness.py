"""No more is said than the recording shows, and no ending goes without a verdict."""

import itertools
import shutil

import pytest

import zerowatch
from tests import jobs
from tests.editing import diagnose, rewrite, unpack
from tests.expectations import stored
from zerowatch._diagnose.describe.examined import describe_examined
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.resources.ledger import PoolLedger
from zerowatch._format import layout
from zerowatch._format.parts import Ledger
from zerowatch._output.terminal import render
from zerowatch._read.run import find_runs

GIB = 1 << 30
WITHOUT_DEEPSPEED = """\
import torch, zerowatch
zerowatch.install()
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
optimizer = torch.optim.SGD(model.parameters())
for _ in range(40):
    model(torch.ones(2)).sum().backward()
    optimizer.step()
torch.distributed.destroy_process_group()
"""


def test_a_check_that_could_not_have_fired_is_not_examined():
    examined, not_examined = describe_examined(Case(find_runs([stored("grpo_equal_rewards")])[-1]))
    assert {"NaN in the gradients", "the rewards"} <= set(examined)
    assert not {"a gradient that stays zero", "spikes", "the preference margin"} & set(examined)
    assert "a gradient that stays zero (it is zero so far, and in RL that needs 100 steps)" in not_examined
    longer = diagnose(stored("healthy_curriculum"))
    assert {"a gradient that stays zero", "spikes", "growth of memory"} <= set(longer.examined)
    assert "weights that never run (needs 64 steps)" in longer.not_examined


@pytest.mark.live
def test_steps_that_nothing_counted_are_not_called_0(warm, tmp_path):
    (tmp_path / "train.py").write_text(WITHOUT_DEEPSPEED)
    warm.start(tmp_path / "train.py", tmp_path, [], jobs.rank_envs())
    assert warm.wait() == [0, 0]
    diagnosis = diagnose(tmp_path)
    assert (diagnosis.run.steps, "step 0" in render(diagnosis)) == (None, False)


def test_a_trainers_steps_without_an_engine_are_not_denied():
    text = render(diagnose(stored("fell_back_to_ddp")))
    assert "no optimizer step" not in text and "took no step" not in text


CODES = (0, 3, -15, -2, -1, -9)


@pytest.mark.parametrize("by_launcher", [True, False])
@pytest.mark.parametrize("codes", [codes for codes in itertools.product(CODES, repeat=2) if any(codes)])
def test_every_ending_gets_a_verdict(codes, by_launcher, tmp_path):
    """Simulated: a real cancelled run, with other endings."""

    def change(kind, facts):
        code = codes[facts["rank"]] if kind.startswith("child-") else 0
        if kind == "child-signal" and not (by_launcher and code < 0):
            return facts | {"pid": 0}
        return facts | {"code": code} if kind == "child-end" else facts

    for rank in unpack("cancelled", tmp_path):
        (rank / layout.SIGTERM_FILE).unlink(missing_ok=True)
    rewrite(next(tmp_path.glob("*/launcher*")), change)
    diagnosis = diagnose(tmp_path)
    assert diagnosis.findings and diagnosis.findings[0].fix
    if by_launcher and set(codes) == {0, -15}:
        # A rank that exits while the other waits for it has left the loop early.
        assert diagnosis.findings[0].cause in ("job-cancelled", "uneven-batches")


@pytest.mark.parametrize("how", ["missing", "cut"])
def test_a_nan_is_not_blamed_on_the_rank_whose_recording_is_left(how, tmp_path):
    at_fault = unpack("nan_on_one_rank", tmp_path)[1]
    if how == "missing":
        shutil.rmtree(at_fault)
    else:
        (at_fault / layout.JOURNAL_FILE).write_bytes((at_fault / layout.JOURNAL_FILE).read_bytes()[:3000])
    (finding,) = [finding for finding in diagnose(tmp_path).findings if finding.severity != "info"]
    assert (finding.confidence, finding.ranks, finding.modules) == ("possible", [0, 1], [])


def test_the_parts_of_a_ledger_add_up_to_what_was_measured():
    ledger = Ledger(host={"buckets": 2 * GIB, "optimizer": GIB // 4}, device={}, host_total=GIB)
    assert sum(size for _, size in PoolLedger.of(ledger, "host").rows()) == GIB


@pytest.mark.live
@pytest.mark.long
def test_a_bucket_that_was_never_written_takes_no_memory(warm, tmp_path):
    (tmp_path / "train.py").write_text(
        f"import sys, zerowatch; sys.path.append({str(jobs.TESTS / 'scenarios')!r}); zerowatch.install()\n"
        "from toy import *\n"
        "setup(); train(make_engine(TinyLM(), config(reduce_bucket_size=500_000_000)), 3); done()\n"
    )
    warm.start(tmp_path / "train.py", tmp_path, [], jobs.rank_envs())
    assert warm.wait() == [0, 0]
    assert zerowatch.load(tmp_path).ledger.query("account == 'buckets'")["bytes"].max() < GIB / 100
    assert "reduce_bucket_size" not in jobs.zerowatch("profile", tmp_path).stdout
