"""A partitioned weight was used without its module's hooks.

A weight is whole only while its own module is being called. Reading `model.embed.weight` from outside, calling
`module.forward(x)` instead of `module(x)`, or handing the weight to a fused loss gets the empty placeholder. So does
any pass after the hooks were removed and not put back, which happens when an exception leaves TRL's
`unwrap_model_for_generation`.

**Fix.** Call the module, or wrap the use in `deepspeed.zero.GatheredParameters(weight)` on every rank. Add
`modifier_rank=0` to write to it.
"""

from __future__ import annotations

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.emptiness import placeholder
from zerowatch._diagnose.failure import Failure, headline
from zerowatch._diagnose.finding import Finding, Site
from zerowatch._diagnose.replay import moment_at
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.wording import at
from zerowatch._recording.format import Facts


def _outside_every_engine(failure: Failure, tensor: Facts, is_on_line: bool) -> Finding | None:
    if failure.note["in_module_call"] or failure.symptom in ("load-into-partitioned", "init-on-partitioned"):
        return None
    name = tensor["state"] or tensor["name"]
    return failure.finding(
        f"{name} was used while it was partitioned",
        symptom=failure.symptom or "partitioned-weight",
        confidence="established" if is_on_line else "likely",
        modules=[name.rpartition(".")[0]] if tensor["state"] else [],
        parameters=[name],
        model=(failure.note["model"] or {}).get("class"),
        sites=[failure.site("the use")],
        evidence=[f"{name} has shape {tensor['full_shape']}, but zero.Init had partitioned it, so it was empty."],
        fix="wrap that use in deepspeed.zero.GatheredParameters(the weight), on every rank",
        wont_help=["an engine: its hooks gather a weight only while the weight's own module is being called"],
    )


def explain(case: Case, failure: Failure) -> Finding | None:
    found = placeholder(failure)
    if found is None:
        return None
    names = failure.names.parameter(found[0]["parameter"])
    if not names:
        return _outside_every_engine(failure, *found)
    (tensor, is_on_line), weight, process = found, names[0], failure.process
    evidence = [f"{weight.name} has shape {tensor['full_shape']}, but was partitioned at the time, and so empty."]
    sites = [failure.site("the use")]
    is_write = failure.symptom in ("load-into-partitioned", "init-on-partitioned")
    fix = (
        "wrap that use in "
        f"deepspeed.zero.GatheredParameters({'..., modifier_rank=0' if is_write else 'the weight'}), on every rank"
    )
    removed, registered = process.last("hooks-removed"), process.last("register")
    if removed and registered and removed["number"] > registered["number"]:
        # The removal is only noticed at the next probe. TRL makes it right after opening its gather.
        site = failure.names.site((moment_at(process, removed["event"]).phase("gather") or removed)["site"])
        evidence.append(
            f"The engine's hooks were removed at step {removed['step']}{at(site)}, and never registered again."
        )
        evidence += [
            f"An exception came in between: {headline(note)}" for note in failure.swallowed(removed["event"] - 2)[:1]
        ]
        sites.insert(0, Site.of("where the hooks were removed", site))
        fix = "let no exception leave the block that removed the hooks: catch it inside"
    else:
        evidence.append(f"ZeRO-3 gathers it only while {weight.module or 'the model'} itself is being called.")
        fix += "" if is_write else "; or call the module (not its forward method) instead"
    return failure.finding(
        f"{weight.name} was used while it was partitioned",
        symptom=failure.symptom or "partitioned-weight",
        confidence="established" if is_on_line or is_write else "likely",
        modules=[weight.module],
        parameters=[name.name for name in names],
        model=failure.names.model(weight.model),
        sites=sites,
        evidence=evidence,
        fix=fix,
    )


RULE = Rule(
    "weight-used-ungathered",
    __doc__,
    ("partitioned-weight", "load-into-partitioned", "init-on-partitioned"),
    explain,
    precedence=6,
)
