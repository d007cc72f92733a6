"""Why the weight that a gather could not free was still in use."""

from __future__ import annotations

from dataclasses import dataclass

from zerowatch._diagnose.findings.finding import Finding, Start
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._diagnose.model.replay.moment import Hold
from zerowatch._read.names import Module


@dataclass
class Holding:
    failure: Failure
    parameters: list[str]  # every name of the weight
    module: Module
    deepspeed_id: int
    hold: Hold | None

    @property
    def reason(self) -> str | None:
        """running (its forward or backward is under way), leftover (of a finished backward), or interrupted."""
        if self.hold is None:
            return None
        if self.hold.reason in ("forward", "interrupted"):
            is_running = self.hold.reason == "forward" and self.failure.note.in_module_call
            return "running" if is_running else "interrupted"
        if self.hold.was_abandoned:
            return "interrupted"
        in_backward = self.failure.moment.phase("backward") or self.failure.frames_in("_engine_run_backward")
        return "running" if in_backward else "leftover"

    @property
    def introduction(self) -> str:
        return f"Module {self.deepspeed_id} of active_sub_modules is {self.module}, which holds {self.parameters[0]}."

    def finding(self, summary: str, evidence: list[str], fix: str, wont_help: list[str]) -> Finding:
        failure = self.failure
        opened = [position for phase, position in failure.moment.phases if phase.name == "gather" and position >= 0]
        return failure.finding(
            summary,
            evidence=evidence,
            fix=fix,
            wont_help=wont_help,
            modules=[self.module.name],
            parameters=self.parameters,
            model=failure.names.model(self.module.model),
            sites=[failure.site("the gather")],
            start=Start(opened[-1] + 1, "a gather of weights in use") if opened else None,
        )


def find_holding(failure: Failure) -> Holding | None:
    if not failure.frames or failure.frames[-1].function != "free_param":
        return None
    in_free_param = (tensor.parameter for frame, tensor in failure.tensors() if frame.function == "free_param")
    freed = next((number for number in in_free_param if number is not None), None)
    held = next((entry for entry in failure.origin.held if entry.parameter == freed), None)
    if held is None:
        return None
    holds = failure.moment.holds
    number, index = max(held.by, key=lambda holder: holder.module in holds)
    parameters = [tensor.name for tensor in failure.names.parameter(held.parameter)]
    module = failure.names.module(index)
    if index is None or module.model is None or not parameters:
        return None
    return Holding(failure, parameters, module, number, holds.get(index))
