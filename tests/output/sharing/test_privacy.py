"""What is made for sharing holds nothing of the user's, and gives the same diagnosis."""

import json
import zipfile

import pytest

from tests import jobs
from tests.catalogue import SCENARIOS, sampled
from tests.editing import diagnose, rewrite, unpack
from tests.expectations import stored
from zerowatch._cli import main
from zerowatch._known.peer_errors import is_peer_error
from zerowatch._output.sharing.bundle import write_bundle
from zerowatch._read.run import find_runs
from zerowatch._sharing.messages import MessageFilter

# Each message, and the part of it that must not be published.
PLANTED = {
    "cannot answer 'Tell me about my divorce'": "divorce",
    "Patient Ingrid Zebulon has no label": "Zebulon",
    "[Errno 2] No such file or directory: '/mnt/acme-merger/train.jsonl'": "acme",
    r"cannot open C:\Users\quixote\data.csv": "quixote",
    "s3://secret-bucket/prompts.parquet is empty": "secret-bucket",
    "401 for url https://llm.internal.example/v1?sig=Zm9vYmFy": "Zm9vYmFy",
    "bad key 9f8e7d6c5b4a39281706f5e4d3c2b1a0": "9f8e7d6c",
    "mail to someone@example.org bounced": "someone",
    "card 4111 1111 1111 1111 declined": "4111",
    "call 555-867-5309": "5309",
    "unknown token ids [15496, 11, 995]": "15496",
    "bad value tensor([0.73215, -1.5])": "73215",
    "无法解析 我的病历": "病历",
    "The size of tensor a (3) must match the size of tensor b (4) at non-singleton dimension 1: my diary": "diary",
    "size mismatch for ProjectFalcon.weight: copying a param with shape [3] from checkpoint, the shape in current "
    "model is [4]": "Falcon",
    "'LoanApplicant' object has no attribute 'ssn_last4'": "ssn",
    "Connection closed by peer [10.20.30.40]:5555": "10.20.30",
    "{'id': 0, 'status': 'AVAILABLE', 'note': 'confidential', 'active_sub_modules': {2}}": "confidential",
    "gloo said pair.cc about my lawsuit: Read error": "lawsuit",
    "bad row {'id': 123456789, 'shape': [101, 2023]}": "123456789",
    "[gloo/transport/tcp/pair.cc:598] 123-45-6789 at [2001:470:1:18::2] Read error": "6789",
    "line one\nline two names Xanthippe": "Xanthippe",
}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")

    def plant(kind, facts):
        facts = json.loads(json.dumps(facts).replace("/project/train.py", "/lustre/groups/nlp/jdoe42/train.py"))
        if kind == "exception":
            facts["message"] += " ".join(["", *(message for message in PLANTED if not is_peer_error(message))])
            facts["earlier"] = [{"type": "KeyError", "message": message, "frames": []} for message in PLANTED]
            facts["frames"][-1]["flags"] = {"row.jdoe42_has_asthma": True}
        return facts

    for process in unpack("gather_int", folder):
        rewrite(process, plant)
    return folder


def published(command, file, *arguments):
    assert main([command, *map(str, arguments), "-o", str(file)]) == 0
    if file.suffix != ".zip":
        return file.read_text()
    with zipfile.ZipFile(file) as bundle:
        return "".join(bundle.read(name).decode("unicode_escape") for name in bundle.namelist() if "events" not in name)


@pytest.mark.parametrize(("command", "name"), [("bundle", "run.zip"), ("report", "report.md")])
def test_planted_text_is_published_only_when_asked_for(command, name, planted, tmp_path):
    text = published(command, tmp_path / name, planted)
    assert "'int' object is not iterable" in text
    words = [word for word in (*PLANTED.values(), "jdoe42") if not word.isdecimal()]  # digits occur in checksums
    assert [word for word in words if word in text] == []
    whole = published(command, tmp_path / name, planted, "--keep-all")
    assert ("divorce" in whole, "jdoe42/" in whole) == (True, False)


@pytest.mark.parametrize(("message", "secret"), PLANTED.items())
def test_the_allow_list_lets_no_planted_text_through(message, secret):
    assert secret not in MessageFilter()("RuntimeError", message)


@pytest.mark.parametrize("name", sampled(SCENARIOS))
def test_a_bundle_gives_the_diagnosis_of_its_recording(name, tmp_path):
    def essence(diagnosis):
        return diagnosis.outcome, [
            (f.cause, f.symptom, f.confidence, f.severity, f.ranks, f.step, f.modules, f.parameters, f.fix, f.sites)
            for f in diagnosis.findings
        ]

    write_bundle(find_runs([stored(name)])[-1], tmp_path / "run.zip", level=1)
    assert essence(diagnose(tmp_path / "run.zip")) == essence(diagnose(stored(name)))


@pytest.mark.parametrize(
    ("message", "wanted"),
    [
        ("Input type (torch.cuda.FloatTensor) and weight type (CUDABFloat16Type) should be the same", "be the same"),
        ("Expected query, key, and value to have the same dtype, but got query.dtype: float", "same dtype"),
        ("Index put requires the source and destination dtypes match, got Float", "dtypes match"),
        ("Found dtype Float but expected BFloat16", "Found dtype"),
        ("loaded state dict has a different number of parameter groups", "parameter group"),
        ("invalid literal for int() with base 10: 'auto'", "'auto'"),
    ],
)
def test_the_words_that_rules_look_for_are_shared(message, wanted):
    assert wanted in MessageFilter()("RuntimeError", message)


@pytest.mark.parametrize("command", [["explain"], ["status"], ["diff", "--other-step=0"]])
def test_control_characters_from_a_job_are_inert(command, tmp_path, capsys):
    def plant(kind, facts):
        text = json.dumps(facts)
        for word in ("host0", "train.py", "blocks", "deque"):
            text = text.replace(word, word + r"\u001b]0;title\u0007\u009b2J\r\u202e")
        return json.loads(text)

    for process in unpack("unknown_error", tmp_path):
        rewrite(process, plant)
    main([command[0], str(tmp_path), *command[1:]])
    output = "".join(capsys.readouterr())
    assert "]0;title" in output
    assert set(output) & set("\x1b\x07\x9b\r\u202e") == set()


def bundle_of_rank(name, rank, folder):
    run = find_runs([stored(name)])[-1]
    run.ranks, run.launchers = {rank: run.ranks[rank]}, []
    write_bundle(run, folder / f"{name}-{rank}.zip")
    return folder / f"{name}-{rank}.zip"


def test_the_bundles_of_one_jobs_hosts_join_and_those_of_two_jobs_do_not(tmp_path):
    first, second = (bundle_of_rank("nccl_skipped_block", rank, tmp_path) for rank in (0, 1))
    assert diagnose(first, second).findings[0].cause == "module-divergence"
    strangers = find_runs([first, bundle_of_rank("nccl_left_early", 1, tmp_path)])
    assert sorted(sorted(run.ranks) for run in strangers) == [[0], [1]]
    assert "module-divergence" not in jobs.zerowatch("explain", first, tmp_path / "nccl_left_early-1.zip").stdout
