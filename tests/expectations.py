"""What a scenario's diagnosis must hold, whether it comes from a live job or from a stored recording."""

import json

from tests.catalogue import ANY_RANKS, ANY_SYMPTOM
from tests.jobs import BLAME, TESTS

RECORDINGS = TESTS / "recordings"


def stored(name, fixed=False):
    return RECORDINGS / f"{name}{'-fixed' * fixed}.zip"


def check_sound(report):
    assert report["outcome"] == "completed"
    assert [finding for finding in report["findings"] if finding["severity"] != "info"] == []
    assert not [note for note in report["notes"] if "probe" in note or "not whole" in note]


def check_finding(scenario, report):
    top = report["findings"][0]
    assert top["cause"] == scenario.cause
    assert scenario.symptom in (ANY_SYMPTOM, top["symptom"])
    assert report["outcome"] in scenario.outcome.split(" or ")
    assert top["severity"] == scenario.severity
    assert top["confidence"] == scenario.confidence
    assert top["ranks"]
    assert scenario.ranks == ANY_RANKS or top["ranks"] == list(scenario.ranks or range(scenario.world))
    assert top["fix"]
    assert top["hosts"]
    assert scenario.step in (None, top["step"])
    assert scenario.module in (None, *top["modules"][:1])
    assert scenario.parameter in (None, *top["parameters"][:1])
    assert [text for text in scenario.says if text not in json.dumps(top)] == []
    assert [text for text in scenario.never if text in json.dumps(top)] == []
    assert [f["cause"] for f in report["findings"][1:] if f["severity"] == "error"] == []
    source = (TESTS / "scenarios" / scenario.file).read_text().splitlines()
    marked = {number for number, line in enumerate(source, 1) if line.endswith(BLAME)}
    frames = [frame for site in top["sites"][:2] for frame in site["frames"][:3] if frame["file"].endswith("train.py")]
    assert not marked or "--no-blame" in scenario.args or marked & {frame["line"] for frame in frames}


def check(scenario, fixed, report):
    if fixed or scenario.is_healthy:
        check_sound(report)
        assert scenario.cause is None or scenario.cause not in [finding["cause"] for finding in report["findings"]]
    else:
        check_finding(scenario, report)
