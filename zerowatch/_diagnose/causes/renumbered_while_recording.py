"""Hooks were registered again while a coordinator held a half-recorded trace.

To prefetch weights, ZeRO-3 records the order of modules during one pass. It keeps the modules in a list and their
positions under each module's id, and joins the two when the next pass begins. Registering the hooks gives every
module a new id. If that happens between the recording and the join, the positions are filed under ids that no
module has any more, and the join raises `IndexError: pop from an empty deque`.

TRL registers the hooks whenever `unwrap_model_for_generation` ends, and so does a second `deepspeed.initialize` on
the same modules. With no trace half recorded, both are harmless.

**Fix.** Under TRL: DeepSpeed 0.19.2 or TRL 1.5.0, either alone; or `ds3_gather_for_generation=False`, which makes
generation slower and does not go with vLLM.
With two engines on one model no upgrade helps, because each engine drops only its own trace: use
one engine, or destroy the first before building the second.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site, Start
from zerowatch._diagnose.findings.wording import at, counted
from zerowatch._diagnose.laws.hooked_model import Renumbered
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format import notes
from zerowatch._format.parts import CallSite, OpenTrace
from zerowatch._known.advice import either
from zerowatch._known.releases import Release, Releases, Versions
from zerowatch._known.warnings import renumbered_while_recording as known
from zerowatch._read.process import Process

SUMMARY = "modules were renumbered while ZeRO-3 was recording their order"
IN_A_PEFT_TRAINER = Releases(since=(Release("deepspeed", "0.15.4"),), fixed_in=known.UNDER_TRL.fixed_in)
_ONCE_IS_ENOUGH = "unwrapping the model for generation less often: a single time sets it off"


def _wont_help(site: CallSite, is_other_engine: bool) -> list[str]:
    if is_other_engine:
        return ["upgrading DeepSpeed or TRL: each engine drops only its own trace"]
    return [_ONCE_IS_ENOUGH] if site.passes_through("trl") else []


def fix_in_configuration(versions: Versions) -> str:
    return either(known.UNDER_TRL.upgrades(versions), "set ds3_gather_for_generation: false")


def _has_broken_a_trace(register: notes.Register) -> bool:
    return bool(register.broken_traces)


def _finding(case: Case, process: Process, register: notes.Register, trace: OpenTrace) -> Finding:
    names = process.names
    site = names.site(register.site)
    began_site = names.site(trace.began.site if trace.began else None)
    when = f" at step {trace.began.step}{at(began_site)}" if trace.began else ""
    is_other_engine = trace.engine != register.engine
    owner = "The coordinator"
    who = "the hooks were registered again"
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
        wont_help=_wont_help(site, is_other_engine),
        start=Start(register.event, "hooks registered again"),
    )


def refine(case: Case, failure: Failure, breach: Renumbered) -> Finding:
    process = failure.process
    unreadable = breach.note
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
        wont_help=_wont_help(failure.note.site, is_other_engine=False),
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


CAUSE = Cause(
    "renumbered-while-recording",
    __doc__,
    symptoms=("empty-deque",),
    law=Law.HOOKED_MODEL,
    refines={Renumbered: refine},
    survey=survey,
    is_always_seen=True,
)
