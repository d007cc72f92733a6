"""Empty weights were written to a file.

Under ZeRO-3, `model.state_dict()` returns placeholders. `torch.save`, safetensors, `save_pretrained` and PEFT all
write them without complaint, and the job ends well. The loss shows when the file, a few kilobytes long, is loaded.
DeepSpeed's own checkpoints are not affected: they hold the shards.

**Fix.** On every rank, call `trainer.save_model()` or `engine.save_16bit_model()`, with
`stage3_gather_16bit_weights_on_model_save` on. Weights from a finished run can be recovered only from a DeepSpeed
checkpoint, with its `zero_to_fp32.py`.

In transformers 4, `save_pretrained(is_main_process=False)` still writes its empty `model.safetensors`. The main
process usually writes over it, so that is reported as `info`. Call it on the main process alone.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.case import Case, Shared
from zerowatch._diagnose.failure import Failure
from zerowatch._diagnose.finding import Finding, Site
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.wording import rank_list, some
from zerowatch._faults import is_lost_save
from zerowatch._recording.format import Facts


def _story(shared: Shared) -> Facts:
    note = shared.note
    saver = "trainer.save_model()" if shared.process.last("trainer") else "engine.save_16bit_model(folder)"
    return {
        "summary": f"empty weights were saved{f' to {path}' if (path := note['path']) else ''}",
        "ranks": shared.ranks,
        "step": note["step"],
        "parameters": note["names"],
        "modules": list(dict.fromkeys(name.rpartition(".")[0] for name in note["names"])),
        "sites": [Site.of("the save", shared.process.names.site(note["site"]))],
        "evidence": [
            f"{note['how']} was given {note['tensors']} tensors, and {note['empty']} were placeholders of "
            f"partitioned weights: {some(note['names'], 2)}."
        ],
        "fix": f"call {saver} on every rank, with stage3_gather_16bit_weights_on_model_save on; or save inside "
        "GatheredParameters. What is already lost can come back only from a DeepSpeed checkpoint (zero_to_fp32.py)",
        "wont_help": ["ignore_mismatched_sizes=True when loading"],
    }


def explain(case: Case, failure: Failure) -> Finding | None:
    saves = case.shared("empty-save")
    is_while_saving = any(
        note["event"] == failure.origin["event"] for note in failure.process.pinned("empty-save")
    ) and failure.frames_in("save_pretrained", "save_file", "save")
    if saves and (failure.symptom == "empty-checkpoint" or is_while_saving):
        return failure.finding(**_story(saves[-1]))
    return None


def survey(case: Case) -> Iterator[Finding]:
    for shared in case.shared("empty-save")[:3]:
        story = _story(shared)
        if is_lost_save(shared.note):
            yield Finding(severity="warning", **story)
        else:
            story["summary"] = (
                f"{rank_list(shared.ranks)} wrote an empty {shared.note['path'] or 'file'} beside the main process"
            )
            story["evidence"].append("It stays if it was written last, or if the real weights went into shards.")
            story["fix"] = "check that file's size; get the state dict on every rank, and save on the main one alone"
            yield Finding(severity="info", confidence="possible", **story)


RULE = Rule("saved-partitioned", __doc__, ("empty-checkpoint",), explain, survey)
