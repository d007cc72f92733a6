"""A folder as a job would be given it: Trainer's output, one of its checkpoints, DeepSpeed's, or a model's."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from zerowatch._check.checkpoints.shards import Shards, shard_names
from zerowatch._check.checkpoints.torch_files import read_torch_file
from zerowatch._check.checkpoints.weights import WEIGHTS, index_files, weight_files, weight_findings
from zerowatch._diagnose.findings.finding import Diagnosis, Finding, by_severity
from zerowatch._diagnose.findings.wording import counted, some
from zerowatch._errors import UnreadableInput
from zerowatch._known.causes import checkpoint_incomplete, checkpoint_mismatch, checkpoint_mixed, nothing_resumed

_OTHERS_TRIED = 2
_SPOILS_ON_CONVERSION = "0.16.0"  # the DeepSpeed whose zero_to_fp32.py writes zeros


@dataclass
class _Report:
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    resumable: str | None = None  # the note that says so

    @property
    def is_sound(self) -> bool:
        return not any(finding.severity == "error" for finding in self.findings)


def _newest_first(folders: list[Path]) -> list[Path]:
    return sorted(folders, key=lambda path: [int(number) for number in re.findall(r"\d+", path.name)], reverse=True)


def _subfolders(folder: Path) -> list[Path]:
    return _newest_first(sorted(path for path in folder.iterdir() if path.is_dir()))


def _trainer_saves(folder: Path) -> list[Path]:
    return [path for path in _subfolders(folder) if re.fullmatch(r"checkpoint-\d+", path.name)]


def _check_tag(report: _Report, tagged: Path, others: list[Path], ranks: int | None) -> None:
    shards = Shards(tagged)
    findings = list(shards.findings())
    if findings:
        sound = next((other.name for other in others[:_OTHERS_TRIED] if not any(Shards(other).findings())), None)
        for finding in findings:
            is_mixed = finding.cause == checkpoint_mixed.CAUSE.code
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
    report.notes.append(report.resumable)
    if mismatch := shards.optimizer_lag():
        cause, fix = checkpoint_mixed.CAUSE.code, f"unless the optimizer was reset on purpose, {checkpoint_mixed.FIX}"
        report.findings.append(Finding(mismatch, cause=cause, severity="warning", confidence="possible", fix=fix))
    if not shards.is_read:
        report.notes.append("its files are in torch's old format, so only their presence was checked")
    if shards.is_partitioned and ranks not in (None, world):
        summary = f"{shards.tag} was saved by {counted(world, 'rank')}, and cannot be resumed on {ranks}"
        cause, fix = checkpoint_mismatch.CAUSE.code, checkpoint_mismatch.same_ranks(world)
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


def _trainer_problems(folder: Path) -> Iterator[str]:
    """Of the files that Trainer itself reads when it resumes."""
    state, number = folder / "trainer_state.json", re.fullmatch(r"checkpoint-(\d+)", folder.absolute().name)
    if number and not state.is_file():
        yield "trainer_state.json is missing, so the save never finished"
    elif state.is_file():
        try:
            step = json.loads(state.read_bytes())["global_step"]
        except (ValueError, LookupError, TypeError, RecursionError):
            yield "trainer_state.json is cut short or damaged"
        else:
            if number and step != int(number[1]):
                yield f"trainer_state.json is from step {step}"
    for path in sorted([*folder.glob("scheduler.pt"), *folder.glob("rng_state*.pth")]):
        if problem := read_torch_file(path).problem:
            yield f"{path.name} {problem}"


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
        report.notes.append(f"{universal[0]} is universal, for any number of ranks; its files were not checked")


def _check_folder(folder: Path, ranks: int | None) -> _Report:
    report = _Report()
    if (folder / "zero").is_dir():
        report.notes.append("this checkpoint is universal, for any number of ranks; its files were not checked")
        return report
    _check_state(report, folder, ranks)
    has_state = bool(report.findings or report.notes)
    if problems := list(_trainer_problems(folder)):
        cause, fix = checkpoint_incomplete.CAUSE.code, checkpoint_incomplete.RESTORE
        evidence = [f"Also: {some(problems[1:])}."] if problems[1:] else []
        report.findings.append(Finding(problems[0], cause=cause, evidence=evidence, fix=fix))
        report.notes = [note for note in report.notes if note != report.resumable]
    files, indexes = weight_files(folder), index_files(folder)
    if files or indexes:
        findings = list(weight_findings(files, indexes))
        report.findings += findings
        verdict = "cannot be loaded" if findings else "can be loaded, on any number of ranks"
        report.notes.append(f"the weights ({counted(len(files), 'file')}) {verdict}")
        if not has_state and not _trainer_saves(folder):
            report.notes.append("there is no DeepSpeed state here, so a ZeRO job cannot be resumed from it")
    elif has_state:
        report.notes.append("there are no whole weights here for from_pretrained; zero_to_fp32.py makes them")
    return report


def _check_output(folder: Path, ranks: int | None) -> _Report:
    """Trainer resumes from the highest number."""
    report = _check_folder(folder, ranks)
    saves = _trainer_saves(folder)
    if not saves:
        return report
    newest = _check_folder(saves[0], ranks)
    for finding in newest.findings:
        finding.summary = f"{saves[0].name}: {finding.summary}"
    report.findings += newest.findings
    report.notes += [f"{saves[0].name}, the newest: {note}" for note in newest.notes]
    if not newest.is_sound:
        earlier = ((save, _check_folder(save, ranks)) for save in saves[1 : 1 + _OTHERS_TRIED])
        if sound := next((save for save, its in earlier if its.notes and its.is_sound), None):
            report.notes.append(f"no problem was found in {sound.name}")
    return report


def check_checkpoint(path: Path, ranks: int | None) -> Diagnosis:
    if not path.is_dir() and not WEIGHTS.fullmatch(path.name):
        raise UnreadableInput(f"{path} is not named as a file of weights is: give its checkpoint's folder")
    report = _check_output(path, ranks) if path.is_dir() else _Report(list(weight_findings([path], None)))
    if path.is_dir() and not (report.findings or report.notes):
        raise UnreadableInput(
            f"{path} holds no checkpoint: no `latest`, DeepSpeed shards, checkpoint-N folders or files of weights"
        )
    notes = [*report.notes, "the values of tensors were not read, so a NaN or a flipped bit would not show"]
    return Diagnosis("unknown", by_severity(report.findings), notes)
