import os

import hypothesis
import pytest

pytest.register_assert_rewrite("tests.expectations", "tests.jobs")
os.environ["_ZEROWATCH_RAISE"] = "1"
hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--record", action="store_true", help="store each live scenario's recording in tests/recordings")


@pytest.fixture(scope="session")
def warm():
    from tests.jobs import JOB_ENV
    from tests.warm import WarmParent

    parent = WarmParent(JOB_ENV)
    yield parent
    parent.close()


@pytest.fixture(scope="session")
def saved(warm, tmp_path_factory):
    """The folder of a real two-rank Trainer job: its recording, and out/checkpoint-2, 4 and 6."""
    from tests import jobs

    work = tmp_path_factory.mktemp("saved")
    warm.start(jobs.TESTS / "scenarios" / "saves_checkpoints.py", work, [], jobs.rank_envs())
    assert warm.wait() == [0, 0], (work / "console.log").read_text()[-3000:]
    return work
