"""Faults that exit 0, found by comparing a job with its reference runs. `--record` stores the recordings again."""

import json
import shutil

import pytest

import zerowatch
from tests import jobs
from tests.rehearsals.workspace import HERE, lay_out, rehearse
from zerowatch._format import fingerprints, layout
from zerowatch._known.differences import difference_in
from zerowatch._read.run import find_runs

STORED = HERE / "recordings"
# The words of job_silent.py, with the reference and the quantity that must differ first.
OWN_FAULTS = {
    "": None,
    "own-buffer": ("ranks", "buffers"),
    "unsaved": ("saved", "output"),
    "own-counter": ("resumed", "loss"),
    "own-loss": ("split", "gradient"),
    "offload sgd": ("unsharded", "update"),
    "offload sgd keep-optimizer": None,
}
FOR_TRANSFORMERS = "tokenizers==0.22.1 huggingface_hub==1.33.0 kernels==0.12.0"
# The words, a stack that has the bug, and what differs there. On the current stack the same job is sound.
UPSTREAM = {
    "divided-twice-by-trainer": ("", "2025-02 transformers==4.48.3", ("split", "gradient")),
    "divided-twice-by-deepspeed": ("", "2025-11 deepspeed==0.18.3", ("split", "gradient")),
    "stale-gradient": ("text-steps", "2025-11", ("unsharded", "gradient")),
    "missed-gradient": ("text-last offload", "2025-11", ("unsharded", "gradient")),
    "initialisation-skipped": ("from-config", "2025-11", ("unsharded", "first")),
    "stale-after-load": ("hpz", "2025-11", ("unsharded", "loss")),
    "gradient-replaced": ("twice", "current deepspeed==0.19.5", ("unsharded", "gradient")),
    "buffers-not-loaded": ("glm4_moe", f"current transformers==5.5.3 {FOR_TRANSFORMERS}", ("unsharded", "loaded")),
    "experts-not-loaded": ("qwen3_moe", f"current transformers==5.0.0 {FOR_TRANSFORMERS}", ("unsharded", "loaded")),
}


def first_difference(recording):
    """From the fingerprints alone, so no known bug and no probe has a part in it."""
    run = find_runs([recording])[0]
    assert {"base", "unsharded"} <= run.fingerprints.keys() or difference_in(run.fingerprints)
    found = difference_in(run.fingerprints)
    return found and (found.reference, found.moment.quantity)


def run_silent(tmp_path, words, stack="current"):
    work = lay_out(tmp_path / "work", rows=1)
    if "moe" in words:
        config = json.loads((work / "model/config.json").read_text())
        config |= {"model_type": words, "architectures": [f"{words.title().replace('_', '')}ForCausalLM"]}
        (work / "model/config.json").write_text(json.dumps(config))
    name, *pins = stack.split()
    done = rehearse(work, f"torchrun --nproc-per-node 8 silent.py {words}", name, **jobs.with_releases(name, pins))
    assert done.returncode in (0, 1), done.story
    (recording,) = tmp_path.glob("runs/.rehearsals/*/*-job")
    return done, recording


def stored(words):
    return STORED / f"{words.replace(' ', '-') or 'sound'}.zip"


@pytest.mark.live
@pytest.mark.slow
@pytest.mark.parametrize("words", OWN_FAULTS)
def test_a_fault_of_the_job(words, tmp_path, request):
    done, recording = run_silent(tmp_path, words)
    assert (first_difference(recording), done.returncode) == (OWN_FAULTS[words], bool(OWN_FAULTS[words])), done.story
    if not words:
        assert sum(line.startswith("comparing") for line in json.loads(done.stdout)["examined"]) == 5, done.story
    if request.config.getoption("--record"):
        STORED.mkdir(exist_ok=True)
        stored(words).unlink(missing_ok=True)
        jobs.zerowatch("bundle", recording, "-o", stored(words)).check_returncode()


@pytest.mark.live
@pytest.mark.slow
@pytest.mark.parametrize("has_the_bug", [True, False], ids=["bad", "good"])
@pytest.mark.parametrize("bug", UPSTREAM)
def test_a_bug_of_a_release(bug, has_the_bug, tmp_path):
    words, stack, expected = UPSTREAM[bug]
    done, recording = run_silent(tmp_path, words, stack if has_the_bug else "current")
    assert first_difference(recording) == (expected if has_the_bug else None), done.story
    warnings = [finding for finding in json.loads(done.stdout)["findings"] if finding["severity"] != "info"]
    assert bool(warnings) == has_the_bug, done.story
    assert not {"silent-upstream-bug", "differs-from-reference"} <= {each["cause"] for each in warnings}, done.story


@pytest.mark.parametrize("words", OWN_FAULTS)
def test_replay(words):
    assert first_difference(stored(words)) == OWN_FAULTS[words]
    findings = [finding for finding in zerowatch.load(stored(words)).findings if finding.severity != "info"]
    assert [finding.confidence for finding in findings] == ["likely"] * bool(OWN_FAULTS[words])


def test_a_difference_joins_the_known_bug_that_explains_it():
    (finding,) = (each for each in zerowatch.load(stored("offload sgd")).findings if each.severity != "info")
    assert finding.cause == "silent-upstream-bug"
    assert "a run without ZeRO-3 differs in the optimizer's steps" in " ".join(finding.evidence)


def test_the_table_the_picture_and_compare_show_the_first_difference():
    run = zerowatch.load(stored("offload sgd"))
    first = run.fingerprints.query("differs").iloc[0]
    assert (first.reference, first.step, first.quantity) == ("unsharded", 0, "update")
    assert len(run.plot("fingerprints").data[1].x) > 10
    assert not zerowatch.load(stored("")).fingerprints.differs.any()
    done = jobs.zerowatch("compare", stored("offload sgd"), stored("offload sgd keep-optimizer"))
    assert "in float32 they first differ at step 0" in done.stdout


def test_a_difference_that_the_job_has_with_itself_is_no_finding():
    runs = find_runs([stored("offload sgd")])[0].fingerprints
    assert difference_in(runs | {"again": runs["unsharded"]}) is None


@pytest.mark.parametrize("damage", [b"[", b"[1]", b'["base",0,"loss","M",{"a":[0,1,[1]]}]', b"[" * 100_000])
def test_damaged_fingerprints_are_not_judged(damage, tmp_path):
    shutil.unpack_archive(stored("own-loss"), tmp_path)
    (file,) = tmp_path.rglob(layout.FINGERPRINTS_FILE)
    assert fingerprints.decode(file.read_bytes().splitlines())
    file.write_bytes(file.read_bytes() + damage)
    assert find_runs([tmp_path])[0].fingerprints == {}
