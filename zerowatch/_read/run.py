"""Finds the processes under some paths, and groups them into runs."""

from __future__ import annotations

import functools
import itertools
import os
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path

from zerowatch._archives import open_zip
from zerowatch._errors import UnreadableInput
from zerowatch._format import layout
from zerowatch._format.fingerprints import Condition, Fingerprints
from zerowatch._read.files import LARGEST_FILE, Folder
from zerowatch._read.fingerprints import read_fingerprints
from zerowatch._read.header import read_header
from zerowatch._read.process import Process

_DEEPEST = 5
_LARGEST_BUNDLE = 16 << 30
_CLOCK_SLACK_SECONDS = 60
_OLD_BUNDLE_KEY = "bundled"


@dataclass
class Run:
    """One attempt of one job: at most one process for each rank."""

    ranks: dict[int, Process]
    launchers: list[Process] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)

    @property
    def processes(self) -> list[Process]:
        return [self.ranks[rank] for rank in sorted(self.ranks)]

    @property
    def first(self) -> Process:
        return self.ranks[min(self.ranks)]

    @property
    def world(self) -> int:
        return max(process.header.world for process in self.ranks.values())

    @property
    def missing(self) -> list[int]:
        return [rank for rank in range(self.world) if rank not in self.ranks]

    @property
    def started(self) -> float:
        return min(process.started for process in self.ranks.values())

    @property
    def name(self) -> str:
        restart = _restart(self.first)
        name = self.first.header.environment.get("ZEROWATCH_RUN_ID") or self.first.header.launch
        return f"{name} (restart {restart})" if restart != "0" else name

    @property
    def full_name(self) -> str:
        """Unlike its name, which a user may give again, and its number, this never comes to mean another run."""
        started = datetime.fromtimestamp(self.first.started, timezone.utc)
        return f"{self.name}@{started:%Y%m%dT%H%M%S.%f}"

    @functools.cached_property
    def fingerprints(self) -> dict[Condition, Fingerprints]:
        return read_fingerprints(self.first.folder)

    @property
    def last_seen(self) -> float:
        return max(process.last_seen for process in self.ranks.values())


def _restart(process: Process) -> str:
    return process.header.environment.get("TORCHELASTIC_RESTART_COUNT", "0")


def is_process_folder(folder: Folder) -> bool:
    return (folder / layout.HEADER_FILE).exists() or (folder / layout.NOTES_FILE).exists()


def _folders_in(bundle: zipfile.ZipFile) -> list[str]:
    """From the index, because listing each folder of a zip file goes through all its members."""
    members = (name.rpartition("/") for name in bundle.namelist())
    folders = {folder + slash for folder, slash, file in members if file in (layout.HEADER_FILE, layout.NOTES_FILE)}
    return sorted(folder for folder in folders if "/." not in f"/{folder}")


def holds_recording(path: Path) -> bool:
    if path.is_dir():
        return next(process_folders(path), None) is not None
    if path.name in layout.FILES and is_process_folder(path.parent):
        return True
    return zipfile.is_zipfile(path) and bool(_folders_in(open_zip(path, str(path))))


def process_folders(folder: Folder, depth: int = 0) -> Iterator[Folder]:
    if isinstance(folder, zipfile.Path):
        yield from (zipfile.Path(folder.root, name) for name in _folders_in(folder.root))
        return
    try:
        if is_process_folder(folder):
            yield folder
            return
        children: list[Folder] = list(folder.iterdir()) if depth < _DEEPEST else []
        children = [child for child in children if not child.name.startswith(".") and child.is_dir()]
    except OSError:
        return
    for child in sorted(children, key=lambda child: child.name):
        yield from process_folders(child, depth + 1)


def _open(path: Path) -> Folder:
    if not path.exists():
        raise UnreadableInput(f"{path} does not exist")
    if path.is_dir():
        return path
    if path.name in layout.FILES and is_process_folder(path.parent):
        return path.parent
    if zipfile.is_zipfile(path):
        return _open_bundle(path)
    raise UnreadableInput(f"{path} is not a recording")


def _open_bundle(path: Path) -> Folder:
    """Members are read in memory, each up to a limit, and never extracted."""
    bundle = open_zip(path, str(path))
    sizes = [member.file_size for member in bundle.infolist()]
    if max(sizes, default=0) > LARGEST_FILE or sum(sizes) > _LARGEST_BUNDLE:
        raise UnreadableInput(
            f"{path} is too large for a bundle: the limits are {LARGEST_FILE >> 20} MB for one file and "
            f"{_LARGEST_BUNDLE >> 30} GB for all, unpacked"
        )
    bundle.filename = str(path)
    return zipfile.Path(bundle)


def _job_marks(process: Process) -> list[object]:
    """What all ranks of one job have in common."""
    marks: list[object] = [process.header.world, process.header.environment.get("MASTER_PORT")]
    if process.header.run == _OLD_BUNDLE_KEY:  # it says nothing of the job, so more must agree
        marks += [process.header.program, process.header.environment.get("SLURM_JOB_ID")]
    return marks


def _launch_of(process: Process) -> str:
    """Every bundle names its launches alike, so there the name counts only within one bundle."""
    return str(process.folder.parent) if process.header.is_bundled else process.header.launch


def _belongs(process: Process, attempt: list[Process], ranks: set[int]) -> bool:
    pairs = zip(_job_marks(process), _job_marks(attempt[0]), strict=True)
    if process.rank in ranks or any(ours and theirs and ours != theirs for ours, theirs in pairs):
        return False
    launch = _launch_of(process)
    if sibling := next((other for other in attempt if _launch_of(other) == launch), None):
        return _restart(sibling) == _restart(process)
    return any(
        (other.is_running and not other.header.is_bundled) or process.started < other.last_seen + _CLOCK_SLACK_SECONDS
        for other in attempt
    )


def _group(processes: Iterable[Process]) -> list[Run]:
    everyone = {(p.host, p.header.pid, p.started): p for p in processes}.values()  # a folder may be given twice
    launchers = [process for process in everyone if process.header.role == "launcher"]
    ranks = [p for p in everyone if p.header.role == "rank" and not p.only_started_a_job]
    ranks.sort(key=lambda process: (process.header.run, process.started))
    attempts: list[list[Process]] = []
    for _, same_key in itertools.groupby(ranks, key=lambda process: process.header.run):
        latest: dict[str | None, tuple[list[Process], set[int]]] = {}  # two jobs with one key can start together
        for process in same_key:
            port = process.header.environment.get("MASTER_PORT")
            attempt, taken = latest.get(port) or next(reversed(latest.values()), ([], set()))
            if not attempt or not _belongs(process, attempt, taken):
                attempt = []
                taken = set()
                attempts.append(attempt)
            latest[port] = attempt, taken
            attempt.append(process)
            taken.add(process.rank)
    runs = []
    for attempt in attempts:
        launches = {str(process.folder.parent) for process in attempt}
        own = [launcher for launcher in launchers if str(launcher.folder.parent) in launches]
        runs.append(Run({process.rank: process for process in attempt}, own))
    return sorted(runs, key=lambda run: run.started)


def _read(folders: Iterable[Folder], unreadable: list[str]) -> list[Process]:
    processes = []
    for folder in folders:
        if header := read_header(folder):
            processes.append(Process(folder, header))
        else:
            unreadable.append(str(folder))
    return processes


def _other_hosts(run: Run, given: Sequence[Path]) -> Run:
    """Each host's launcher has a folder of its own. Given one of them, look beside it for the rest of the run."""
    launch = run.first.header.launch
    parents = {path.absolute().parent for path in given if path.absolute().name == launch}
    if not parents:
        return run
    try:
        others = (child for parent in parents for child in parent.iterdir() if child.name != launch)
        beside = _read((folder for other in others for folder in process_folders(other, _DEEPEST - 1)), [])
    except (UnreadableInput, OSError):
        return run
    wider = _group([*beside, *run.processes, *run.launchers])
    return next(candidate for candidate in wider if run.first in candidate.processes)


def find_runs(paths: Sequence[str | os.PathLike[str]]) -> list[Run]:
    """Oldest first. There is at least one."""
    given = [Path(path).expanduser() for path in paths]
    unreadable: list[str] = []
    runs = _group(_read((folder for path in given for folder in process_folders(_open(path))), unreadable))
    if not runs:
        where = ", ".join(map(str, given))
        if unreadable:
            raise UnreadableInput(f"the recording in {where} is too damaged to say which process wrote it")
        raise UnreadableInput(f"no recording in {where}. To make one, run the job with ZEROWATCH=1.")
    runs = [_other_hosts(run, given) if run.missing else run for run in runs]
    for run in runs:
        run.unreadable = unreadable
    return runs
