import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zerowatch._format.series import CURVES, RECENT_ROWS, THINNED_ROWS, CurvePoint
from zerowatch._read.series import read_series
from zerowatch._record.storage.series import SeriesFile


def written(folder, steps):
    file = SeriesFile(folder, CURVES)
    for step in range(steps):
        file.append(CurvePoint(step, 0, 0, np.nan if step == 1 else step / 2, None, 0, None, False, 3, 2**32 - 1))
    return read_series(folder, CURVES)


@pytest.mark.parametrize("steps", [3, THINNED_ROWS + 1, RECENT_ROWS + 1, 8193, 100_000])
def test_the_latest_steps_are_whole_and_the_rest_evenly_thinned(steps, tmp_path):
    kept = written(tmp_path, steps)["step"]
    assert kept[0] == 0 and kept[-RECENT_ROWS:].tolist() == list(range(steps))[-RECENT_ROWS:]
    assert np.diff(kept).max() <= max(1, 2 * steps / THINNED_ROWS)
    assert (tmp_path / CURVES.file).stat().st_size == CURVES.file_bytes


def test_nan_is_not_absence(tmp_path):
    rows = written(tmp_path, 3)
    assert rows.has("loss").all() and np.isnan(rows["loss"][1]) and not rows.has("grad_norm").any()
    assert rows["batch_hash"][0] == 2**32 - 1


@given(st.integers(0, 20 * CURVES.row_bytes), st.binary(min_size=1, max_size=200), st.booleans())
def test_damage_loses_rows_and_changes_none(tmp_path_factory, place, junk, is_cut):
    folder = tmp_path_factory.mktemp("series")
    whole = {row.tobytes() for row in written(folder, 20).values}
    data = (folder / CURVES.file).read_bytes()
    (folder / CURVES.file).write_bytes(data[:place] + junk + (b"" if is_cut else data[place + len(junk) :]))
    assert {row.tobytes() for row in read_series(folder, CURVES).values} <= whole
