"""Hooks were registered again while a coordinator held a half-recorded trace.

To prefetch weights, ZeRO-3 records the order of modules during one pass. It keeps the modules in a list and their
positions under each module's id, and joins the two when the next pass begins. Registering the hooks gives every
module a new id. If that happens between the recording and the join, the positions are filed under ids that no
module has any more, and the join raises `IndexError: pop from an empty deque`.

TRL registers the hooks whenever `unwrap_model_for_generation` ends, and so does a second `deepspeed.initialize` on
the same modules. With no trace half recorded, both are harmless.

**Fix.** Under TRL: DeepSpeed 0.19.2 or TRL 1.5.0, either alone; or `ds3_gather_for_generation=False`, which makes
generation slower. With two engines on one model no upgrade helps, because each engine drops only its own trace: use
one engine, or destroy the first before building the second.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.failure import Failure
from zerowatch._diagnose.finding import Finding, Site
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.wording import at, counted, either, is_before, upgrade
from zerowatch._faults import broken_traces
from zerowatch._recording.format import Facts
from zerowatch._recording.process import Process

SUMMARY = "modules were renumbered while ZeRO-3 was recording their order"


def _fix(versions: dict[str, str], site: Facts, is_other_engine: bool) -> tuple[str, list[str]]:
    calls = " ".join(site["through"])
    if is_other_engine:
        options = ["use one engine for these modules (it can run under torch.no_grad() too), or give each its own copy"]
        if not is_before(versions, "deepspeed", "0.18.2"):  # older ones leave a hook behind
            options.insert(0, "call destroy() on the first engine before the second registers its hooks")
        return either(options), ["upgrading DeepSpeed or TRL: each engine drops only its own trace"]
    options = upgrade(versions, "deepspeed", "0.19.2")
    if "trl " not in calls:
        options.append("call the coordinator's _invalidate_trace() before you register the hooks again")
        return either(options), []
    options += upgrade(versions, "trl", "1.5.0")
    if "transformers " in calls or "Trainer." in calls:
        if not is_before(versions, "trl", "0.15.0"):
            options.append("set ds3_gather_for_generation=False (generation gets slower)")
    else:
        options.append("move the earlier forward pass inside the unwrap_model_for_generation block")
    return either(options), ["entering the generation context only once: one exit after a forward pass is enough"]


def _story(case: Case, process: Process, register: Facts, trace: Facts) -> Facts:
    names = process.names
    site, began = names.site(register["site"]), trace["began"] or {}
    began_site = names.site(began.get("site"))
    is_other_engine = trace["engine"] != register["engine"]
    built = at(names.site(names.engine(trace["engine"]).get("site")))
    owner = f"Engine {trace['engine']}{built and f', built{built},'}"
    modules = [names.module(index) for index in trace["modules"]]
    moved = modules[0].name or "the root module"
    who = (
        f"engine {register['engine']} registered its own hooks on the same modules"
        if is_other_engine
        else "the hooks were registered again"
    )
    when = f" at step {began['step']}{at(began_site)}" if began else ""
    fix, wont_help = _fix(case.versions, site, is_other_engine)
    return {
        "modules": [module.name for module in modules if module.name][:3],
        "model": names.model(modules[0].model),
        "sites": [Site.of("the hook registration", site), Site.of("the pass that began the trace", began_site)],
        "evidence": [
            f"{owner if is_other_engine else 'The coordinator'} began to record a trace{when}, and had "
            f"{counted(trace['length'], 'module call')} in it.",
            f"At step {register['step']}, before that trace was closed, {who}{at(site)}. That changed every id: "
            f"{moved} went from {trace['example'][0]} to {trace['example'][1]}.",
        ],
        "fix": fix,
        "wont_help": wont_help,
    }


def explain(case: Case, failure: Failure) -> Finding | None:
    if failure.symptom != "empty-deque":
        return None
    process = failure.process
    unreadable = process.last("trace-unreadable")
    for register in reversed(process.notes("register")):
        for trace in broken_traces(register):
            if unreadable and trace["engine"] == unreadable["engine"]:
                story = _story(case, process, register, trace)
                story["sites"].insert(1, failure.site())
                story["evidence"].append(
                    "When the trace was closed, DeepSpeed looked for the new ids among the old, and found none."
                )
                return failure.finding(SUMMARY, **story, ranks=case.ranks_with("register", broken_traces))
    if unreadable:  # recording began after the registration
        fix, wont_help = _fix(case.versions, failure.note["site"], is_other_engine=False)
        evidence = [
            f"{counted(unreadable['lost'], 'module')} in the half-recorded trace had ids that it did not know.",
            "The registration that changed them is not in the recording. ZEROWATCH=1 records from the very start.",
        ]
        return failure.finding(SUMMARY, confidence="likely", evidence=evidence, fix=fix, wont_help=wont_help)
    return None


def survey(case: Case) -> Iterator[Finding]:
    for shared in case.shared("register", broken_traces)[:1]:
        story = _story(case, shared.process, shared.note, broken_traces(shared.note)[0])
        may_go_on = case.ranks_that("running") and not case.ranks_that("completed")
        is_live = bool(may_go_on or shared.process.last("trace-unreadable"))
        story["evidence"].append(
            "The next pass that closes this trace raises `pop from an empty deque`."
            + ("" if is_live else " This run made none.")
        )
        yield Finding(
            SUMMARY, severity="warning" if is_live else "info", ranks=shared.ranks, step=shared.note["step"], **story
        )


RULE = Rule("renumbered-while-recording", __doc__, ("empty-deque",), explain, survey)
