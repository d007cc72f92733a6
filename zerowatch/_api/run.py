"""What `zerowatch.load` returns."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pandas as pd

from zerowatch._api import questions, tables
from zerowatch._api.events import recent_excerpt, step_excerpt
from zerowatch._compare.configuration import Change, changes, configuration
from zerowatch._compare.curves import compare_curves
from zerowatch._compare.fingerprints import compare_fingerprints
from zerowatch._console import printable
from zerowatch._diagnose.analysis import Analysis
from zerowatch._diagnose.findings.finding import Diagnosis, Finding
from zerowatch._diagnose.model.resources.times import step_seconds
from zerowatch._errors import UnreadableInput
from zerowatch._output.html.markup import fill, verdict_values
from zerowatch._output.pictures import drawing
from zerowatch._output.terminal import render, render_finding
from zerowatch._read.process import Process
from zerowatch._read.run import Run as Recording
from zerowatch._read.series import Rows

_TIMES = ("time", "end")
_COUNTS = (
    "step",
    "ds_id",
    "engine_step",
    "micro_batches",
    "collectives",
    "host_bytes",
    "device_bytes",
    "length",
    "modifier_rank",
    "until_step",
    "tokens",
    "batch_hash",
    "reserved_bytes",
    "allocator_retries",
)
_REPEATED_NAMES = ("kind", "phase", "model", "module", "operation", "line", "group", "dtype")


def _frame(rows: Iterable[tuple[Any, ...]], columns: Sequence[str]) -> pd.DataFrame:
    frame = pd.DataFrame(list(rows), columns=list(columns))
    for column in frame.columns.intersection(_TIMES):
        frame[column] = pd.to_datetime(frame[column].astype(float), unit="s", utc=True)
    return frame.astype(dict.fromkeys(frame.columns.intersection(_COUNTS), "Int64"))


def _joined(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """As categories, each rank as soon as it is built: 64 full rings are 16 million rows."""
    parts = [frame.astype(dict.fromkeys(frame.columns.intersection(_REPEATED_NAMES), "category")) for frame in frames]
    for column in parts[0].columns.intersection(_REPEATED_NAMES):
        names = pd.Index(sorted({name for part in parts for name in part[column].cat.categories}), dtype=object)
        for part in parts:
            part[column] = part[column].cat.set_categories(names)
    return pd.concat(parts, ignore_index=True)


def _series_frame(rank: int, rows: Rows) -> pd.DataFrame:
    frame = pd.DataFrame({"rank": rank, **{field: rows[field] for field in rows.fields}})
    frame["time"] = pd.to_datetime(frame["time"], unit="s", utc=True)
    counts = frame.columns.intersection(_COUNTS).difference(["collectives"])  # here that column is seconds
    return frame.astype(dict.fromkeys(counts, "Int64"))


class Findings(list[Finding]):
    """The root cause first. It prints as `zerowatch explain` does."""

    def __init__(self, diagnosis: Diagnosis) -> None:
        super().__init__(diagnosis.findings)
        self._directory = diagnosis.directory

    def __repr__(self) -> str:
        return "\n\n".join(render_finding(finding, self._directory) for finding in self) or "no findings"

    def _repr_html_(self) -> str:
        heading = None if self else "no findings"
        return fill(
            "findings.html", heading=heading, findings=self, directory=self._directory, all_clear=None, notes=()
        )


class Run:
    """One recorded run. Each table is a pandas DataFrame, built when it is first used."""

    def __init__(self, recording: Recording, notes: Sequence[str] = ()) -> None:
        self._recording = recording
        self._analysis = Analysis(recording, notes)

    def _per_rank(self, rows: Callable[[Process], tables.Rows], columns: Sequence[str]) -> pd.DataFrame:
        return _frame((row for process in self._recording.processes for row in rows(process)), columns)

    def _per_model(self, rows: Callable[[Process], tables.Rows], columns: Sequence[str]) -> pd.DataFrame:
        """Ranks share their tables of a model, so the first rank with each is enough."""
        distinct = {tuple(map(id, p.names.model_tables)): p for p in reversed(self._recording.processes)}
        return _frame(dict.fromkeys(row for process in distinct.values() for row in rows(process)), columns)

    @property
    def name(self) -> str:
        return self._recording.name

    @property
    def outcome(self) -> str:
        """completed, running, stalled, crashed, killed or unknown."""
        return self._analysis.diagnosis.outcome

    @property
    def findings(self) -> Findings:
        """Each has the fields of `zerowatch explain --json`, as attributes."""
        return Findings(self._analysis.diagnosis)

    @property
    def ranks(self) -> list[int]:
        """Those that have a recording."""
        return sorted(self._recording.ranks)

    @property
    def versions(self) -> dict[str, str]:
        return dict(self._analysis.case.versions)

    @property
    def config(self) -> dict[str, dict[str, Any]]:
        """How the job was set up: model, peft, data, source, job, versions, deepspeed, trainer and environment."""
        return configuration(self._recording.first)

    @functools.cached_property
    def curves(self) -> pd.DataFrame:
        """Loss, gradient norm, learning rate and more, for each rank and step. A long run's early steps are thinned."""
        frames = [_series_frame(process.rank, process.curves()) for process in self._recording.processes]
        return pd.concat(frames, ignore_index=True).astype({"engine": int, "skipped": bool})

    @functools.cached_property
    def rows(self) -> pd.DataFrame:
        """The dataset's row numbers in each rank's latest batches, and in those of a finding."""
        return self._per_rank(tables.rows, tables.ROWS)

    @functools.cached_property
    def logged(self) -> pd.DataFrame:
        """The latest numbers that the trainer logged, with `logged_step` as it counts."""
        records = [{**note.values, "logged_step": note.step} for note in self._recording.first.logged()]
        frame = pd.DataFrame(records, columns=None if records else ["logged_step"])
        return frame[["logged_step", *frame.columns.drop("logged_step")]]

    @functools.cached_property
    def usage(self) -> pd.DataFrame:
        """Each step's seconds by part, and the memory after it, for each rank. It is thinned as `curves` is."""
        frames = []
        for process in self._recording.processes:
            rows = process.usage()
            frames.append(_series_frame(process.rank, rows).assign(seconds=step_seconds(rows)))
        frame = pd.concat(frames, ignore_index=True).rename(columns={"is_whole": "finished"})
        frame["clock"] = frame.pop("is_device_clock").map({0: "host", 1: "device"})
        return frame.astype({"finished": bool})

    @functools.cached_property
    def ledger(self) -> pd.DataFrame:
        """What each rank's memory held: after its second step or, if memory ran out, then."""
        return self._per_rank(tables.ledger, tables.LEDGER)

    @functools.cached_property
    def peaks(self) -> pd.DataFrame:
        """The most memory that each part of a step has taken."""
        return self._per_rank(tables.peaks, tables.PEAKS)

    @functools.cached_property
    def events(self) -> pd.DataFrame:
        """Module entries and exits, phases and collectives, as far back as each rank's ring reaches."""
        return _joined(recent_excerpt(process).events() for process in self._recording.processes)

    @functools.cached_property
    def collectives(self) -> pd.DataFrame:
        """With the weights that each carried. Rows of one `group` and `sequence` should agree across ranks."""
        return _joined(recent_excerpt(process).collectives() for process in self._recording.processes)

    @functools.cached_property
    def modules(self) -> pd.DataFrame:
        """Every module of every model that had an engine."""
        return self._per_model(tables.modules, tables.MODULES)

    @functools.cached_property
    def parameters(self) -> pd.DataFrame:
        """With their whole shapes. A tied weight has a row for each of its names."""
        return self._per_model(tables.parameters, tables.PARAMETERS)

    @functools.cached_property
    def placements(self) -> pd.DataFrame:
        """The device of each tensor: at set-up, of the inputs whenever that changed, and at the failure."""
        return self._per_rank(tables.placements, tables.PLACEMENTS)

    @functools.cached_property
    def steps(self) -> pd.DataFrame:
        """One row for each rank and step."""
        return self._per_rank(tables.steps, tables.STEPS)

    @functools.cached_property
    def traces(self) -> pd.DataFrame:
        """Each change of a coordinator's trace mode, and each removal and registration of hooks."""
        return self._per_rank(tables.traces, tables.TRACES)

    @functools.cached_property
    def gathers(self) -> pd.DataFrame:
        """Each `GatheredParameters`."""
        return self._per_rank(tables.gathers, tables.GATHERS)

    @functools.cached_property
    def memory(self) -> pd.DataFrame:
        """After each phase of each step, and whenever it changed by 2%."""
        return self._per_rank(tables.memory, tables.MEMORY)

    @functools.cached_property
    def coverage(self) -> pd.DataFrame:
        """What the rings have overwritten, and what is damaged."""
        return self._per_rank(tables.coverage, tables.COVERAGE)

    @functools.cached_property
    def fingerprints(self) -> pd.DataFrame:
        """Of a rehearsal: how far each weight, gradient and update is from that of a reference run."""
        return _frame(tables.fingerprints(self._recording), tables.FINGERPRINTS)

    def events_of(self, step: int, rank: int | None = None) -> pd.DataFrame:
        """One step's events. If the ring has overwritten them, they are rebuilt from history, without times."""
        return _joined([step_excerpt(self._analysis.process(rank), step).events()])

    def active(self, rank: int | None = None, event: int | None = None) -> pd.DataFrame:
        """What held weights just before an event, and why. By default, when the rank failed or stopped."""
        process = self._analysis.process(rank)
        failure = self._analysis.case.endings[process.rank].failure
        last = failure.origin.event if failure else process.stream.end
        if event is not None and not 0 <= event <= process.stream.end:
            raise UnreadableInput(f"rank {process.rank} has events 0 to {process.stream.end}, and no event {event}")
        return _frame(questions.active(process, last if event is None else event), questions.ACTIVE)

    def who_was(self, module_id: int, step: int | None = None, rank: int | None = None) -> pd.DataFrame:
        """The module that had one of DeepSpeed's ids, at a step or at any time."""
        return _frame(questions.who_was(self._analysis.process(rank), module_id, step), questions.WHO)

    def diff(
        self,
        step: int,
        rank: int | None = None,
        *,
        other: Run | None = None,
        other_step: int | None = None,
        other_rank: int | None = None,
    ) -> pd.DataFrame:
        """How a step's module trace differs from another step's, rank's or run's. What is not given stays the same."""
        if other is None and other_step is None and other_rank is None:
            raise UnreadableInput("say what to compare with: other_step, other_rank, or another run as other")
        process = self._analysis.process(rank)
        counterpart = (other or self)._analysis.process(process.rank if other_rank is None else other_rank)
        theirs = questions.module_trace(counterpart, step if other_step is None else other_step)
        return _frame(questions.differences(questions.module_trace(process, step), theirs), questions.DIFFERENCES)

    def compare(self, other: Run) -> pd.DataFrame:
        """How this run differs from another: each setting, and the first step at which each curve parts."""
        found = changes(self._recording.first, other._recording.first)
        rows: list[tuple[Any, ...]] = [(*change, None) for change in found]
        for parting in compare_curves(self._recording, other._recording).partings:
            rows.append(("curves", parting.curve, parting.here, parting.there, parting.step))
        if difference := compare_fingerprints(self._recording, other._recording):
            moment, gap = difference
            rows.append(("fingerprints", f"{moment.quantity} of {gap.name}", gap.size, gap.reference_size, moment.step))
        return _frame(rows, (*Change._fields, "step"))

    def plot(self, name: str, *, rank: int | None = None, step: int | None = None) -> Any:
        """A plotly Figure: "timeline", "divergence", "traces", "placements", "memory", "curves", "time", "ledger" or
        "fingerprints".

        It needs plotly. `rank` keeps to one rank. `step` moves the timeline from around the first finding.
        """
        figure = drawing.draw(self._analysis, name, rank, step)
        drawing.show_in_exports()
        return figure

    def _ring_notes(self) -> list[str]:
        overwritten = max(process.stream.ring_first for process in self._recording.processes)
        if not overwritten:
            return []
        return [f"The rings have overwritten up to {overwritten:,} events a rank: see .coverage and .events_of(step)."]

    def __repr__(self) -> str:
        return "\n\n".join([printable(self._analysis.title), render(self._analysis.diagnosis), *self._ring_notes()])

    def _repr_html_(self) -> str:
        values = verdict_values(self._analysis.diagnosis) | {
            "notes": self._analysis.diagnosis.notes + self._ring_notes()
        }
        return fill("findings.html", **values, heading=self._analysis.title)
