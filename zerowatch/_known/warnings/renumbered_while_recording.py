"""Hooks were registered again while a coordinator held a half-recorded trace."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._format.parts import CallSite
from zerowatch._known.advice import Advice, Change, either, joined
from zerowatch._known.job_settings import JobSettings
from zerowatch._known.releases import Release, Releases
from zerowatch._known.warning import EarlyWarning, LiveJob

_DEEPSPEED_FIX = Release("deepspeed", "0.19.2")
_TRL_FIX = Release("trl", "1.5.0")
TRL_KNOWS_THE_NEW_NAME = Release("trl", "0.16.0")  # an older one calls a method that DeepSpeed has renamed
UNDER_TRL = Releases(fixed_in=(_DEEPSPEED_FIX, _TRL_FIX))
_DESTROY_UNHOOKS = Release("deepspeed", "0.18.2")  # older ones leave a hook behind
NO_GATHER_FOR_GENERATION = "set ds3_gather_for_generation=False"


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
    if TRL_KNOWS_THE_NEW_NAME.is_newer_than(versions) and _DEEPSPEED_FIX.is_newer_than(versions):
        options[0] = joined(", and also ", [options[0], TRL_KNOWS_THE_NEW_NAME.upgrade(versions) or ""])
    is_in_trainer = site.passes_through("transformers") or any("Trainer." in call for call in site.through)
    if not is_in_trainer:
        options.append("move the earlier forward pass inside the unwrap_model_for_generation block")
    elif settings.can_generate_ungathered:
        options.append(
            Advice(
                f"{NO_GATHER_FOR_GENERATION} (generation gets slower)",
                Change("trainer", "ds3_gather_for_generation", False),
            )
        )
    return either(options)


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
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
