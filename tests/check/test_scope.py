"""`check` vouches only for what it could have found fault with."""

import json
import pickle
import zipfile

import pytest

from tests.check.checking import findings, write
from zerowatch._check import check, environment
from zerowatch._cli import main

OLD_FORMAT = pickle.dumps(0x1950A86A20F9469CFC6C, 2)  # how every such file begins
SHARDS = [f"zero_pp_rank_0_mp_rank_00_{kind}_states.pt" for kind in ("model", "optim")]
ZERO3 = {"zero_optimization": {"stage": 3}, "train_batch_size": 16, "train_micro_batch_size_per_gpu": 1}


@pytest.fixture
def said(capsys, monkeypatch):
    monkeypatch.setattr(environment, "auto_enable_problem", lambda: None)

    def run(*arguments):
        main(["check", *map(str, arguments)])
        return " ".join(capsys.readouterr().out.split())

    return run


def save_tag(folder, state):
    """In the old format if `state` is None."""
    folder.mkdir(parents=True)
    (folder.parent / "latest").write_text(folder.name)
    for name in SHARDS:
        if state is None:
            (folder / name).write_bytes(OLD_FORMAT)
            continue
        with zipfile.ZipFile(folder / name, "w") as archive:
            archive.writestr("archive/data.pkl", pickle.dumps(state, 2))


@pytest.mark.parametrize("place", ["", "pytorch_model.bin"])
def test_weights_in_the_old_format_get_no_verdict(place, tmp_path, said):
    (tmp_path / "pytorch_model.bin").write_bytes(OLD_FORMAT)
    text = said(tmp_path / place)
    assert "can be loaded" not in text and "no problem found" not in text
    assert "old format" in text.partition("not examined:")[2]


@pytest.mark.parametrize(
    ("state", "beside", "reason"),
    [
        ({"dp_world_size": 1}, None, None),
        (None, None, "old format"),
        ({"global_steps": 1}, None, "how many ranks"),
        ({"dp_world_size": 1, "mp_world_size": 2}, None, "model-parallel"),
        ({"dp_world_size": 1}, "layer_0_expert_0_mp_rank_00_model_states.pt", "does not read layer_0"),
    ],
)
def test_only_a_tag_that_was_read_can_be_resumed(state, beside, reason, tmp_path, said):
    save_tag(tmp_path / "global_step1", state)
    if beside:
        (tmp_path / "global_step1" / beside).touch()
    text = said(tmp_path)
    assert ("can be resumed" in text) == (reason is None)
    assert reason is None or reason in text.partition("not examined:")[2]


def test_a_checkpoint_that_was_not_read_is_not_offered_instead(tmp_path, said):
    save_tag(tmp_path / "checkpoint-1/global_step1", None)
    write(tmp_path, {"checkpoint-1/trainer_state.json": {"global_step": 1}, "checkpoint-2/latest": ""})
    text = said(tmp_path)
    assert "checkpoint-incomplete" in text and "checkpoint-1" not in text


def test_a_universal_checkpoint_gets_no_verdict(tmp_path, said):
    (tmp_path / "zero").mkdir()
    assert "no problem found" not in said(tmp_path)


def test_a_trainers_file_that_names_no_deepspeed_gets_no_verdict(tmp_path, said):
    text = said(*write(tmp_path, {"t.yaml": "output_dir: o"}))
    assert "no problem found" not in text and "name no DeepSpeed configuration" in text


@pytest.mark.parametrize("ranks", [None, 8])
def test_the_total_batch_is_examined_only_with_all_its_factors(ranks, tmp_path):
    diagnosis = check(write(tmp_path, {"ds.json": ZERO3 | {"gradient_accumulation_steps": 2}}), ranks, None, {})
    assert ("train_batch_size" in diagnosis.examined) == bool(ranks)
    assert ("train_batch_size" in str(diagnosis.not_examined)) == (not ranks)


def test_releases_that_are_not_known_are_not_examined(tmp_path, monkeypatch):
    monkeypatch.setattr(environment, "installed_versions", dict)
    diagnosis = check(write(tmp_path, {"ds.json": ZERO3}), None, None, {"torch": "2.8.0"})
    assert "known faults in the releases of torch" in diagnosis.examined
    assert "releases of deepspeed" in str(diagnosis.not_examined)
    assert "keys that DeepSpeed may lack" in str(diagnosis.not_examined)


@pytest.mark.parametrize("block", ["{use: true, offload_optimizer: true, reduce_scatter: true}", "true"])
def test_another_frameworks_block_is_not_judged_by_deepspeeds_keys(block, tmp_path, said):
    text = said(*write(tmp_path, {"t.yaml": f"trainer: {{epochs: 1}}\ndeepspeed: {block}"}))
    assert "warning" not in text and "no problem found" not in text
    assert "none that zerowatch knows" in text


def test_trainers_own_block_is_still_judged(tmp_path):
    found = findings(tmp_path, {"t.yaml": "per_device_train_batch_size: 1\ndeepspeed: {reduce_scatter: true}"})
    assert "move it into zero_optimization" in [finding.fix for finding in found]


def test_json_lists_what_was_examined(tmp_path, capsys):
    main(["check", "--json", *write(tmp_path, {"ds.json": ZERO3})])
    report = json.loads(capsys.readouterr().out)
    assert "DeepSpeed's keys" in report["examined"] and "the memory floor" in str(report["not_examined"])
