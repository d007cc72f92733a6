"""A folder as a job would be given it: Trainer's output, one of its checkpoints, DeepSpeed's, or a model's."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from zerowatch._check.checkpoints.shards import Shards, shard_names
from zerowatch._check.checkpoints.torch_files import read_torch_file
from zerowatch._check.checkpoints.weights import WEIGHTS, check_weights, index_files, weight_files
from zerowatch._check.scope import Scope
from zerowatch._diagnose.causes import checkpoint_incomplete, checkpoint_mismatch, nothing_resumed
from zerowatch._diagnose.causes.checkpoint_mixed import CAUSE as MIXED
from zerowatch._diagnose.findings.finding import Diagnosis, Finding
from zerowatch._diagnose.findings.wording import counted, some
from zerowatch._errors import UnreadableInput
from zerowatch._known.warnings import checkpoint_mixed
from zerowatch._limits import DOCUMENT_LIMITS, read_document

_OTHERS_TRIED = 2
_UNIVERSAL = "zerowatch does not read a universal checkpoint"
_SPOILS_ON_CONVERSION = "0.16.0"  # the DeepSpeed whose zero_to_fp32.py writes zeros


@dataclass
class _Report:
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    resumable: str | None = None  # the note that says so
    scope: Scope = field(default_factory=Scope)

    def withdraw_resumable(self) -> None:
        self.notes = [note for note in self.notes if note != self.resumable]

    @property
    def is_empty(self) -> bool:
        return not (self.findings or self.notes or self.scope.examined or self.scope.missed)

    @property
    def is_examined(self) -> bool:
        return bool(self.notes and self.scope.examined) and not self.scope.missed

    @property
    def is_sound(self) -> bool:
        return not any(finding.severity == "error" for finding in self.findings)


def _newest_first(folders: list[Path]) -> list[Path]:
    return sorted(folders, key=lambda path: [int(number) for number in re.findall(r"\d+", path.name)], reverse=True)


def _subfolders(folder: Path) -> list[Path]:
    return _newest_first(sorted(path for path in folder.iterdir() if path.is_dir()))


def trainer_saves(folder: Path) -> list[Path]:
    return [path for path in _subfolders(folder) if re.fullmatch(r"checkpoint-\d+", path.name)]


def _is_resumable(shards: Shards) -> bool:
    return not any(shards.findings()) and shards.doubt() is None


def _check_tag(report: _Report, tagged: Path, others: list[Path], ranks: int | None) -> None:
    shards = Shards(tagged)
    findings = list(shards.findings())
    if shards.is_any_read:
        report.scope.add(f"the shards of {shards.tag}")
    if findings:
        sound = next((other.name for other in others[:_OTHERS_TRIED] if _is_resumable(Shards(other))), None)
        for finding in findings:
            is_mixed = finding.cause == MIXED.code
            finding.fix = checkpoint_mixed.FIX if is_mixed else checkpoint_incomplete.RESTORE
        report.findings += findings
        report.notes.append(f"{shards.tag} cannot be resumed{f'; {sound} can' if sound else ''}")
        return
    world = shards.ranks * shards.model_parallel
    facts = [f"step {shards.step}"] if shards.step is not None else []
    if shards.stage is not None:
        facts.append(f"ZeRO stage {shards.stage}")
    if shards.deepspeed:
        facts.append(f"DeepSpeed {shards.deepspeed}")
    where = f"exactly {counted(world, 'rank')}" if shards.is_partitioned else "any number of ranks"
    report.resumable = f"{shards.tag}{f' ({some(facts)})' if facts else ''} can be resumed on {where}"
    if doubt := shards.doubt():
        report.scope.skip(f"whether {shards.tag} is whole", doubt)
    else:
        report.notes.append(report.resumable)
    if mismatch := shards.optimizer_lag():
        cause = MIXED.code
        fix = f"unless the optimizer was reset on purpose, {checkpoint_mixed.FIX}"
        report.findings.append(Finding(mismatch, cause=cause, severity="warning", confidence="possible", fix=fix))
    if shards.is_partitioned and ranks not in (None, world):
        summary = f"{shards.tag} was saved by {counted(world, 'rank')}, and cannot be resumed on {ranks}"
        cause = checkpoint_mismatch.CAUSE.code
        fix = checkpoint_mismatch.same_ranks(world)
        report.findings.append(Finding(summary, cause=cause, fix=fix))
    if shards.deepspeed == _SPOILS_ON_CONVERSION:
        summary = "the zero_to_fp32.py that DeepSpeed 0.16.0 put beside this checkpoint writes zeros or junk"
        fix = "convert it with the zero_to_fp32.py of DeepSpeed 0.16.1 or later"
        report.findings.append(Finding(summary, cause="silent-upstream-bug", severity="warning", fix=fix))


def _check_latest(report: _Report, folder: Path, tags: list[Path], ranks: int | None) -> None:
    with (folder / "latest").open(errors="replace") as file:  # as DeepSpeed reads it: a BOM is a part of the name
        name = file.read(1000).strip()
    tagged = next((tag for tag in tags if tag.name == name), None)
    if tagged is None and name and "\0" not in name and len(name) < 256 and shard_names(folder / name):
        tagged = folder / name
    if tagged is not None:
        _check_tag(report, tagged, [tag for tag in tags if tag != tagged], ranks)
        return
    summary = f"`latest` names {name[:80]!r}, which holds no checkpoint" if name else "`latest` is empty"
    fix = f"write {tags[0].name} into `latest`" if tags else checkpoint_incomplete.RESTORE
    report.findings.append(Finding(summary, cause=checkpoint_incomplete.CAUSE.code, fix=fix))
    if tags:
        _check_tag(report, tags[0], tags[1:], ranks)


def _state_problems(state: Path, step: int | None, scope: Scope) -> Iterator[str]:
    document = read_document(state)
    if document is None:
        scope.skip(state.name, f"it has over {DOCUMENT_LIMITS}")
        return
    scope.add(state.name)
    try:
        saved_step = json.loads(document)["global_step"]
    except (ValueError, LookupError, TypeError, RecursionError):
        yield "trainer_state.json is cut short or damaged"
        return
    if step is not None and saved_step != step:
        yield f"trainer_state.json is from step {saved_step}"


def _trainer_problems(folder: Path, scope: Scope) -> Iterator[str]:
    """Of the files that Trainer itself reads when it resumes."""
    state = folder / "trainer_state.json"
    number = re.fullmatch(r"checkpoint-(\d+)", folder.absolute().name)
    if state.is_file():
        yield from _state_problems(state, int(number[1]) if number else None, scope)
    elif number:
        yield "trainer_state.json is missing, so the save never finished"
    for path in sorted([*folder.glob("scheduler.pt"), *folder.glob("rng_state*.pth")]):
        file = read_torch_file(path)
        if file.problem:
            yield f"{path.name} {file.problem}"
        elif file.unread:
            scope.skip(path.name, f"it {file.unread}")


def _check_state(report: _Report, folder: Path, ranks: int | None) -> None:
    subfolders = _subfolders(folder)
    tags = [path for path in subfolders if shard_names(path)]
    if shard_names(folder):
        _check_tag(report, folder.absolute(), [], ranks)
        report.notes.append("this is a tag's own folder: load_checkpoint and Trainer take the one above it")
    elif (folder / "latest").is_file():
        _check_latest(report, folder, tags, ranks)
    elif tags and not (tags[0] / "zero").is_dir():
        summary = "there is no `latest` file, so a load without a tag loads nothing"
        fix = f"write {tags[0].name} into a file named `latest` there"
        report.findings.append(Finding(summary, cause=nothing_resumed.CAUSE.code, fix=fix))
        _check_tag(report, tags[0], tags[1:], ranks)
    if universal := [path.name for path in subfolders if (path / "zero").is_dir()]:
        report.notes.append(f"{universal[0]} is universal, for any number of ranks")
        report.scope.skip(universal[0], _UNIVERSAL)


def _check_weights(report: _Report, files: list[Path], indexes: list[Path] | None) -> None:
    weights = check_weights(files, indexes)
    report.findings += weights.findings
    subject = f"the weights ({counted(len(files), 'file')})"
    if weights.is_any_read:
        report.scope.add("the sizes of the weights' tensors")
    if weights.doubt:
        report.scope.skip(f"whether {subject} are whole", weights.doubt)
    if indexes is None:  # it may be one part of many
        return
    if weights.findings:
        report.notes.append(f"{subject} cannot be loaded")
    elif not weights.doubt:
        report.notes.append(f"{subject} can be loaded, on any number of ranks")


def _check_folder(folder: Path, ranks: int | None) -> _Report:
    report = _Report()
    if (folder / "zero").is_dir():
        report.notes.append("this checkpoint is universal, for any number of ranks")
        report.scope.skip("its files", _UNIVERSAL)
        return report
    _check_state(report, folder, ranks)
    has_state = not report.is_empty
    missed_before = len(report.scope.missed)
    problems = list(_trainer_problems(folder, report.scope))
    if problems or len(report.scope.missed) > missed_before:
        report.withdraw_resumable()
    if problems:
        cause = checkpoint_incomplete.CAUSE.code
        fix = checkpoint_incomplete.RESTORE
        evidence = [f"Also: {some(problems[1:])}."] if problems[1:] else []
        report.findings.append(Finding(problems[0], cause=cause, evidence=evidence, fix=fix))
    files = weight_files(folder)
    indexes = index_files(folder)
    if files or indexes:
        _check_weights(report, files, indexes)
        if not has_state and not trainer_saves(folder):
            report.notes.append("there is no DeepSpeed state here, so a ZeRO job cannot be resumed from it")
    elif has_state:
        report.notes.append("there are no whole weights here for from_pretrained; zero_to_fp32.py makes them")
    return report


def _check_output(folder: Path, ranks: int | None) -> _Report:
    """Trainer resumes from the highest number."""
    report = _check_folder(folder, ranks)
    saves = trainer_saves(folder)
    if not saves:
        return report
    newest = _check_folder(saves[0], ranks)
    for finding in newest.findings:
        finding.summary = f"{saves[0].name}: {finding.summary}"
    report.findings += newest.findings
    report.notes += [f"{saves[0].name}, the newest: {note}" for note in newest.notes]
    report.scope.include(newest.scope, saves[0].name)
    if len(saves) > 1 and newest.is_sound:
        report.scope.skip("the earlier checkpoints", "Trainer resumes from the newest")
    if not newest.is_sound:
        earlier = ((save, _check_folder(save, ranks)) for save in saves[1 : 1 + _OTHERS_TRIED])
        if sound := next((save for save, its in earlier if its.is_sound and its.is_examined), None):
            report.notes.append(f"no problem was found in {sound.name}")
    return report


def check_checkpoint(path: Path, ranks: int | None) -> Diagnosis:
    if not path.is_dir() and not WEIGHTS.fullmatch(path.name):
        raise UnreadableInput(f"{path} is not named as a file of weights is: give its checkpoint's folder")
    report = _Report()
    if path.is_dir():
        report = _check_output(path, ranks)
    else:
        _check_weights(report, [path], None)
    if not (report.findings or report.notes or report.scope.missed or path.is_file()):
        raise UnreadableInput(
            f"{path} holds no checkpoint: no `latest`, DeepSpeed shards, checkpoint-N folders or files of weights"
        )
    report.scope.skip("the values of tensors", "they are not read, so a NaN or a flipped bit would not show")
    report.scope.skip("whether the tensors are those of your model", "that takes the model's code")
    return report.scope.diagnosis(report.findings, report.notes)
