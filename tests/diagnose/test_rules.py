"""The rules against recordings that the live scenarios made. `make recordings` makes them again."""

import pytest

from tests import schema
from tests.catalogue import SCENARIOS
from tests.expectations import check, stored
from zerowatch._diagnose.causes import all_causes
from zerowatch._diagnose.diagnose import diagnose_run
from zerowatch._output.documents import as_text
from zerowatch._output.terminal import render
from zerowatch._read.run import find_runs

FORMS = [(scenario, fixed) for scenario in SCENARIOS.values() for fixed in scenario.forms]


@pytest.mark.parametrize(("scenario", "fixed"), FORMS, ids=[f"{s.name}{'-fixed' * fixed}" for s, fixed in FORMS])
def test_replay(scenario, fixed):
    diagnosis = diagnose_run(find_runs([stored(scenario.name, fixed)])[-1])
    check(scenario, fixed, schema.parsed(as_text(diagnosis.as_json())))
    for finding in diagnosis.findings:
        finding.error = None
    assert "None" not in render(diagnosis, is_verbose=True).replace("is always None", ""), (
        "a missing fact leaked into a sentence"
    )


def test_every_cause_has_a_broken_and_a_fixed_scenario():
    covered = {scenario.cause for scenario in SCENARIOS.values() if scenario.fixable}
    assert set(all_causes()) - covered == {"differs-from-reference"}  # which rehearsals/test_references.py has
