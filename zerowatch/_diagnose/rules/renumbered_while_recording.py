"""Finds the cause `renumbered-while-recording` in a recording."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import at, counted
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._format.parts import OpenTrace
from zerowatch._known.causes import renumbered_while_recording as known
from zerowatch._read.process import Process

SUMMARY = "modules were renumbered while ZeRO-3 was recording their order"


def _has_broken_a_trace(register: notes.Register) -> bool:
    return bool(register.broken_traces)


def _finding(case: Case, process: Process, register: notes.Register, trace: OpenTrace) -> Finding:
    names = process.names
    site = names.site(register.site)
    began_site = names.site(trace.began.site if trace.began else None)
    when = f" at step {trace.began.step}{at(began_site)}" if trace.began else ""
    is_other_engine = trace.engine != register.engine
    owner, who = "The coordinator", "the hooks were registered again"
    if is_other_engine:
        built = at(names.engine_site(trace.engine))
        owner = f"Engine {trace.engine}, built{built}," if built else f"Engine {trace.engine}"
        who = f"engine {register.engine} registered its own hooks on the same modules"
    modules = [names.module(index) for index in trace.modules]
    old_id, new_id = trace.example or (None, None)
    return Finding(
        SUMMARY,
        modules=[module.name for module in modules if module.name][:3],
        model=names.model(modules[0].model),
        sites=[Site.of("the hook registration", site), Site.of("the pass that began the trace", began_site)],
        evidence=[
            f"{owner} began to record a trace{when}, and had {counted(trace.length, 'module call')} in it.",
            f"At step {register.step}, before that trace was closed, {who}{at(site)}. That changed every id: "
            f"{modules[0].name or 'the root module'} went from {old_id} to {new_id}.",
        ],
        fix=known.fix(process.settings, site, is_other_engine),
        wont_help=known.wont_help(site, is_other_engine),
    )


def explain(case: Case, failure: Failure) -> Finding | None:
    process = failure.process
    unreadable = process.last(notes.TraceUnreadable)
    if failure.symptom != "empty-deque" or unreadable is None:
        return None
    for register in reversed(process.notes(notes.Register)):
        for trace in register.broken_traces:
            if trace.engine == unreadable.engine:
                finding = _finding(case, process, register, trace)
                finding.ranks = case.ranks_with(notes.Register, _has_broken_a_trace)
                finding.sites.insert(1, failure.site())
                finding.evidence.append(
                    "When the trace was closed, DeepSpeed looked for the new ids among the old, and found none."
                )
                return failure.add_facts(finding)
    return failure.finding(
        SUMMARY,
        confidence="likely",
        evidence=[
            f"{counted(unreadable.lost, 'module')} in the half-recorded trace had ids that it did not know.",
            "The registration that changed them is not in the recording. ZEROWATCH=1 records from the very start.",
        ],
        fix=known.fix(process.settings, failure.note.site, is_other_engine=False),
        wont_help=known.wont_help(failure.note.site, is_other_engine=False),
    )


def survey(case: Case) -> Iterator[Finding]:
    shared = case.first_shared(notes.Register, _has_broken_a_trace)
    if shared is None:
        return
    finding = _finding(case, shared.process, shared.note, shared.note.broken_traces[0])
    may_go_on = case.ranks_that("running") and not case.ranks_that("completed")
    is_live = bool(may_go_on or shared.process.last(notes.TraceUnreadable))
    outlook = "The next pass that closes this trace raises `pop from an empty deque`."
    finding.evidence.append(outlook if is_live else f"{outlook} This run made none.")
    yield replace(finding, severity="warning" if is_live else "info", ranks=shared.ranks, step=shared.note.step)


RULE = Rule(known.CAUSE, explain=explain, survey=survey)
