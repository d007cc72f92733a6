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

from zerowatch._format import notes
from zerowatch._format.parts import CallSite
from zerowatch._known.cause import Cause, EarlyWarning, LiveJob
from zerowatch._known.job_settings import JobSettings
from zerowatch._known.laws import Law
from zerowatch._known.releases import Release, Releases, Versions, either

_DEEPSPEED_FIX, _TRL_FIX = Release("deepspeed", "0.19.2"), Release("trl", "1.5.0")
UNDER_TRL = Releases(fixed_in=(_DEEPSPEED_FIX, _TRL_FIX))
IN_A_PEFT_TRAINER = Releases(since=(Release("deepspeed", "0.15.4"),), fixed_in=UNDER_TRL.fixed_in)
_DESTROY_UNHOOKS = Release("deepspeed", "0.18.2")  # older ones leave a hook behind
ONCE_IS_ENOUGH = "entering the generation context only once: one exit after a forward pass is enough"
NO_GATHER_FOR_GENERATION = "set ds3_gather_for_generation=False"
ONE_ENGINE = "use one engine, or destroy() the first"


def fix(settings: JobSettings, site: CallSite, is_other_engine: bool) -> str:
    """`site` is that of the hook registration."""
    versions = settings.versions
    if is_other_engine:
        one_engine = (
            "use one engine for these modules (it can run under torch.no_grad() too), or give each its own copy"
        )
        if _DESTROY_UNHOOKS.is_newer_than(versions):
            return one_engine
        return either("call destroy() on the first engine before the second registers its hooks", one_engine)
    if not site.passes_through("trl"):
        by_hand = "call the coordinator's _invalidate_trace() before you register the hooks again"
        return either(_DEEPSPEED_FIX.upgrade(versions), by_hand)
    options = UNDER_TRL.upgrades(versions)
    is_in_trainer = site.passes_through("transformers") or any("Trainer." in call for call in site.through)
    if not is_in_trainer:
        options.append("move the earlier forward pass inside the unwrap_model_for_generation block")
    elif settings.can_generate_ungathered:
        options.append(f"{NO_GATHER_FOR_GENERATION} (generation gets slower)")
    return either(options)


def wont_help(site: CallSite, is_other_engine: bool) -> list[str]:
    if is_other_engine:
        return ["upgrading DeepSpeed or TRL: each engine drops only its own trace"]
    return [ONCE_IS_ENOUGH] if site.passes_through("trl") else []


def fix_in_configuration(versions: Versions) -> str:
    return either(UNDER_TRL.upgrades(versions), "set ds3_gather_for_generation: false")


def foresee(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    """A broken trace does no harm until a pass closes it, and a job that only saves from there on makes none."""
    register = job.latest.get(notes.Register)
    if not (
        isinstance(note, notes.TraceUnreadable) and isinstance(register, notes.Register) and register.broken_traces
    ):
        return None
    what = (
        "this hook registration renumbered modules in a half-recorded trace; the pass that now begins will raise "
        "`pop from an empty deque`"
    )
    trainer = job.latest.get(notes.Trainer)
    settings = JobSettings(job.versions, trainer=trainer.settings if isinstance(trainer, notes.Trainer) else {})
    return EarlyWarning(register, what, fix(settings, job.sites[register.site], note.engine != register.engine))


CAUSE = Cause("renumbered-while-recording", __doc__, symptoms=("empty-deque",), law=Law.HOOKED_MODEL, foresee=foresee)
