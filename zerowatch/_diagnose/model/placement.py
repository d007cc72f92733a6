"""Where the tensors were when an operation met two devices."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format import notes
from zerowatch._format.parts import DeviceSurvey, Frame, FrameTensor, Tensor


@dataclass(frozen=True)
class Stray:
    """A tensor of the model's own that is away from the rest."""

    name: str
    module: str
    kind: str
    tensor: Tensor
    is_in_hand: bool = False  # the failing code held it


@dataclass
class Placement:
    failure: Failure
    home: str  # where most of the model is
    devices: dict[str, DeviceSurvey]  # the survey of the whole model
    clashing: set[str]  # the devices that met

    def _is_stray(self, tensor: Tensor) -> bool:
        is_cpu_scalar = tensor.shape == [] and tensor.device == "cpu"  # torch accepts those anywhere
        return tensor.device != self.home and tensor.device in self.clashing and not is_cpu_scalar

    def stray_state(self) -> list[Stray]:
        """First those that the failing code had in hand, then those of the failing module."""
        surveyed = {}
        for survey in self.devices.values():
            for seen in filter(self._is_stray, survey.tensors):
                surveyed[seen.name] = Stray(seen.name, seen.module, seen.kind, seen)
        in_hand: dict[str, Stray] = {}
        for _, tensor in self.failure.tensors():
            name = tensor.state
            if name and self._is_stray(tensor):
                stray = surveyed.get(name) or Stray(name, name.rpartition(".")[0], "tensor", tensor)
                in_hand.setdefault(name, replace(stray, is_in_hand=True))
        rest = [stray for stray in surveyed.values() if stray.name not in in_hand]
        return [*in_hand.values(), *sorted(rest, key=lambda stray: stray.module != self.failure.module)]

    def stray_inputs(self) -> list[tuple[Frame, FrameTensor]]:
        """(frame, tensor) for arguments of the model's methods that are away from home, from the outside in."""
        frames = [frame for frame in self.failure.frames if frame.module is not None]
        pairs = ((frame, tensor) for frame in frames for tensor in frame.tensors)
        return [(frame, t) for frame, t in pairs if t.argument and not t.state and self._is_stray(t)]

    def came_from_outside(self) -> bool:
        """Whether the model's caller supplied a stray tensor, which then is not the work of stray state."""
        outermost = next((frame for frame in self.failure.frames if frame.module is not None and frame.tensors), None)
        return any(frame is outermost and not frame.module for frame, _ in self.stray_inputs())


def find_placement(failure: Failure, clashing: set[str]) -> Placement | None:
    """`clashing` are the devices of the tensors at hand."""
    survey = failure.note.model
    if not survey or not survey.devices or len(clashing | set(survey.devices)) < 2:
        return None
    devices = survey.devices
    if len(clashing) < 2:
        clashing = clashing | set(devices)
    # Weights that were never loaded can outnumber the rest, and meta is still nobody's home.
    home = max(devices, key=lambda device: (device != "meta", devices[device].parameters, devices[device].count))
    if home == "meta":  # none of the model was loaded, so the other device is where it belongs
        home = min(clashing - {home})
        devices = {home: DeviceSurvey(count=0, parameters=0, tensors=[]), **devices}
    return Placement(failure, home, devices, clashing)


def add_first_disagreement(failure: Failure, finding: Finding, what: Literal["devices", "dtypes"]) -> Finding:
    """Deep mode saw where devices or dtypes first differed, which can be well before the module that raised."""
    since = max(failure.moment.pass_position, 0)
    disagreements = failure.process.notes(notes.Disagreement)
    note = next((note for note in disagreements if note.what == what and note.event >= since), None)
    if note is None:
        return finding
    module = failure.names.module(note.module)
    shown = ", ".join(f"{t.name} {t.device if what == 'devices' else t.dtype}" for t in note.tensors)
    finding.evidence.insert(0, f"The {what} first disagreed in {module.name or note.class_}: {shown}.")
    if module.name:
        if what == "devices" and finding.parameters and finding.modules[:1] == [module.name]:
            finding.confidence = "established"
        finding.modules = list(dict.fromkeys([module.name, *finding.modules]))
    return finding
