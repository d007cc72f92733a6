"""What the console says for each cause, kept so that a change of wording shows in a diff. `make docs` writes them."""

import pytest

from tests.catalogue import SCENARIOS
from tests.expectations import stored
from tests.jobs import BLAME, TESTS
from zerowatch._diagnose.describe.quoting import quote_source
from zerowatch._diagnose.diagnose import diagnose_run
from zerowatch._output.terminal import render
from zerowatch._read.run import find_runs
from zerowatch._read.sources import Sources

SNAPSHOTS = TESTS / "snapshots"
EXAMPLES = {scenario.cause: scenario for scenario in reversed(SCENARIOS.values()) if scenario.cause}
EXAMPLES |= {"no-cause": SCENARIOS["unknown_error"], "no-fault": SCENARIOS["healthy_sft"]}


class ScenarioSource(Sources):
    """A stored recording is a bundle, which has no hashes."""

    def __init__(self, scenario):
        super().__init__({})
        self._text = (TESTS / "scenarios" / scenario.file).read_text().replace(BLAME, "")

    def _read(self, file):
        return self._text.splitlines() if file.endswith("/train.py") else []


def console(scenario):
    diagnosis = diagnose_run(find_runs([stored(scenario.name)])[-1])
    quote_source(diagnosis, ScenarioSource(scenario))
    return f"{render(diagnosis)}\n"


@pytest.mark.parametrize("cause", EXAMPLES)
def test_the_console_says_what_it_said(cause):
    assert console(EXAMPLES[cause]) == (SNAPSHOTS / f"{cause}.txt").read_text(), "run `make docs`, and read the diff"


def test_no_snapshot_is_left_over():
    assert {path.stem for path in SNAPSHOTS.iterdir()} == set(EXAMPLES)


if __name__ == "__main__":
    SNAPSHOTS.mkdir(exist_ok=True)
    for cause, scenario in EXAMPLES.items():
        (SNAPSHOTS / f"{cause}.txt").write_text(console(scenario))
