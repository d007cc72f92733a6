"""Missing evidence may lower the confidence or leave no cause, and nothing else."""

import random
import shutil

import pytest

from tests.catalogue import SCENARIOS, sampled
from tests.editing import diagnose, unpack
from tests.expectations import stored
from tests.written import all_codes
from zerowatch._read.run import find_runs

WAYS = ("cut", "flip", "noise", "zero", "ones", "line", "delete")


def damage_file(path, chance):
    data = bytearray(path.read_bytes())
    used = max(1, len(data.rstrip(b"\0")))
    # The end of a recording says the most, so half of the damage goes there.
    place = chance.choice([chance.randrange(used), max(0, used - 1 - chance.randrange(4000))])
    way, length = chance.choice(WAYS), min(chance.randint(1, 3000), used - place)
    if way == "cut":
        del data[place:]
    elif way == "flip":
        data[place] ^= 1 << chance.randrange(8)
    elif way == "line":
        start, end = data.rfind(b"\n", 0, place) + 1, data.find(b"\n", place) + 1
        data[start:end] = bytes(max(0, end - start))
    elif way != "delete":
        filling = {"noise": chance.randbytes(length), "zero": bytes(length), "ones": b"\xff" * length}
        data[place : place + length] = filling[way]
    path.write_bytes(data)
    if way == "delete":
        path.unlink()
    return f"{way} at {place} of {path.parent.name}/{path.name}"


def damage(folder, chance):
    """One to three files or whole processes, a launcher's included. Returns what it did."""
    done = []
    for _ in range(chance.choice([1, 1, 2, 3])):
        process = chance.choice(sorted(folder.glob("*/*")))
        files = [path for path in sorted(process.iterdir()) if path.stat().st_size]
        is_spare = process.name.startswith("launcher") or len(list(folder.glob("*/rank*"))) > 1
        if is_spare and chance.random() < 0.15:
            shutil.rmtree(process)
            done.append(f"no {process.name}")
        elif len(files) > 3 or (files and process.name.startswith("launcher")):
            done.append(damage_file(chance.choice(files), chance))
    return done


def names_no_cause(finding):
    """These say where a rank stopped, and leave open why."""
    is_a_lead = (finding.cause, finding.confidence) == ("rank-stalled", "possible")
    return finding.cause in (None, "rank-raised", "call-refused") or is_a_lead


def blames_rightly(finding, whole):
    """Where the ranks that are left have no majority, a divergence names both of its sides."""
    if finding.cause == "module-divergence" and len(finding.ranks) == 2 and finding.confidence == "likely":
        return not set(finding.ranks).isdisjoint(whole.ranks)
    return set(finding.ranks) <= set(whole.ranks)


@pytest.mark.parametrize(
    ("name", "lost", "expected"),
    [
        ("learning_outlier", "rank1", [("loss-spike", "possible")]),
        ("gpu_slow_host_later", "rank1", [("slowdown", "possible")]),
        ("grpo_cut_off", "rank0", []),
        ("healthy_placeholders", "rank0/journal", []),
        ("gpu_leak", "rank0/usage.ring", [("memory-growth", "established")]),
    ],
)
def test_what_is_lost_is_not_taken_for_what_did_not_happen(name, lost, expected, tmp_path):
    unpack(name, tmp_path)
    (path,) = tmp_path.glob(f"*/{lost}")
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    found = [finding for finding in diagnose(tmp_path).findings if finding.severity != "info"]
    assert [(finding.cause, finding.confidence) for finding in found] == expected


@pytest.mark.parametrize("seeds", [range(3), pytest.param(range(3, 60), marks=pytest.mark.slow)], ids=["few", "many"])
@pytest.mark.parametrize("name", sampled(SCENARIOS))
def test_damage_never_swaps_the_cause(name, seeds, tmp_path, monkeypatch):
    monkeypatch.delenv("_ZEROWATCH_RAISE")
    whole = {finding.cause: finding for finding in diagnose(stored(name)).findings}
    events = {process.rank: set(all_codes(process)) for process in find_runs([stored(name)])[-1].processes}
    for seed in seeds:
        folder = tmp_path / str(seed)
        unpack(name, folder)
        done = damage(folder, random.Random(f"{name} {seed}"))
        try:
            found = diagnose(folder)
        except ValueError as refusal:
            assert "too damaged" in str(refusal) or "recording format" in str(refusal), done  # its digit was hit
            continue
        for finding in found.findings:
            if names_no_cause(finding):
                continue
            assert finding.cause in whole, done
            if finding.confidence != "possible":
                assert blames_rightly(finding, whole[finding.cause]), done
        for process in find_runs([folder])[-1].processes:
            assert set(all_codes(process)) <= {0, *events[process.rank]}, done
        shutil.rmtree(folder)
