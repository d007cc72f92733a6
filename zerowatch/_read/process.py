"""One process's recording: its records, and what is worked out from them."""

from __future__ import annotations

import functools

from zerowatch._format import layout, notes
from zerowatch._format.layout import ProbeName
from zerowatch._format.liveness import is_alive
from zerowatch._format.notes import Probe, Table
from zerowatch._format.series import CURVES, USAGE
from zerowatch._known.job_settings import JobSettings
from zerowatch._read.damage import find_damage
from zerowatch._read.files import Events, read_bytes
from zerowatch._read.lines import Lines
from zerowatch._read.names import Names
from zerowatch._read.records import Records
from zerowatch._read.series import Rows, read_series
from zerowatch._read.stream import Stream


class Process(Records):
    deadlocked_in: notes.Pause | None = None  # once the run's ranks have been compared

    def _digest(self, ring: Lines, journal: Lines, events: Events) -> None:
        self._stream = Stream(self, events)
        self._damage = find_damage(self, self._stream, ring, journal, events)

    @property
    def damage(self) -> list[str]:
        self.load()
        return self._damage

    @property
    def stream(self) -> Stream:
        self.load()
        return self._stream

    @functools.cached_property
    def names(self) -> Names:
        return Names(self)

    def curves(self, engine: int | None = None) -> Rows:
        """Read anew at each call, so that a thousand ranks' do not stay in memory."""
        rows = read_series(self.folder, CURVES)
        return rows if engine is None else rows.where(rows["engine"] == engine)

    def batches(self) -> list[notes.Rows]:
        return self.aside(layout.ROWS_FILE, notes.Rows)

    def logged(self) -> list[notes.Logged]:
        return self.aside(layout.LOGGED_FILE, notes.Logged)

    def origin(self, part: notes.OriginKind) -> dict[str, str]:
        """Empty in a bundle."""
        found = [note.facts for note in self.pinned(notes.Origin) if note.part == part]
        if part == "source":  # each note adds the files that have been imported since
            return {name: value for facts in found for name, value in facts.items()}
        return found[-1] if found else {}

    def usage(self) -> Rows:
        return read_series(self.folder, USAGE)

    @property
    def exit_code(self) -> int | None:
        """As the C library saw it. None if the process did not get that far."""
        code = read_bytes(self.folder, layout.EXIT_CODE_FILE)
        return code[0] if len(code) == 1 else None

    @property
    def is_known_dead(self) -> bool:
        """Asked anew each time. On another machine, silence is no proof."""
        alive = self.header.was_running if self.header.is_bundled else is_alive(self.header)
        return alive is False or self.exit_code is not None

    def read_pause(self) -> notes.Pause | None:
        return self._only_line(layout.PAUSE_FILE, notes.Pause)

    @property
    def only_started_a_job(self) -> bool:
        return (self.folder / layout.DELEGATED_FILE).exists() and not (self.folder / layout.EVENTS_FILE).exists()

    def has_filled(self, table: Table) -> bool:
        return any(note.table == table for note in self.pinned(notes.TableFull))

    @functools.cached_property
    def versions(self) -> dict[str, str]:
        versions: dict[str, str] = {}
        for note in self.pinned(notes.Versions):
            versions |= note.versions
        return versions

    @functools.cached_property
    def settings(self) -> JobSettings:
        trainer = self.last(notes.Trainer)
        configs = [note.config for note in self.pinned(notes.Engine) if note.trains]
        arguments = trainer.settings if trainer else {}
        return JobSettings(self.versions, self.header.environment, arguments, configs[-1] if configs else {})

    @functools.cached_property
    def counts_steps(self) -> bool:
        """Only a DeepSpeed engine or a Trainer tells zerowatch of a step. Before either is built, it is step 0."""
        kinds = (notes.Engine, notes.Build, notes.Partitioned, notes.TrainCall, notes.Trainer)
        return bool(self.damage) or self.stream.tail.step > 0 or any(map(self.pinned, kinds))

    @functools.cached_property
    def _probes(self) -> dict[str, Probe]:
        return {note.name: note for note in self.pinned(Probe)}

    def probe(self, name: ProbeName) -> Probe | None:
        """The last that was noted of a probe. None if its library was never imported."""
        return self._probes.get(name)

    def has_probe(self, name: ProbeName) -> bool:
        """Whether it was on throughout."""
        probe = self.probe(name)
        return probe is not None and probe.problem is None
