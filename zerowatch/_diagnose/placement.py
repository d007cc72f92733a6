"""Where the tensors were when an operation met two devices."""

from __future__ import annotations

import re
from dataclasses import dataclass

from zerowatch._diagnose.failure import Failure
from zerowatch._diagnose.finding import Finding
from zerowatch._recording.format import Facts


@dataclass
class Placement:
    failure: Failure
    home: str  # where most of the model is
    devices: Facts  # the survey of the whole model
    clashing: set[str]  # the devices that the error names

    def _is_stray(self, tensor: Facts) -> bool:
        is_cpu_scalar = tensor["shape"] == [] and tensor["device"] == "cpu"  # torch accepts those anywhere
        return tensor["device"] != self.home and tensor["device"] in self.clashing and not is_cpu_scalar

    def stray_state(self) -> list[Facts]:
        """The model's own tensors that are away from home; first those that the failing code had in hand."""
        strays = {t["name"]: t for entry in self.devices.values() for t in entry["tensors"] if self._is_stray(t)}
        in_hand: dict[str, Facts] = {}
        for _, tensor in self.failure.tensors():
            if tensor["state"] and self._is_stray(tensor):
                name = tensor["state"]
                known = strays.get(name, {**tensor, "kind": "tensor", "module": name.rpartition(".")[0]})
                in_hand.setdefault(name, {**known, "name": name, "in_hand": True})
        rest = sorted(strays.values(), key=lambda tensor: tensor["module"] != self.failure.module)
        return [*in_hand.values(), *(tensor for tensor in rest if tensor["name"] not in in_hand)]

    def stray_inputs(self) -> list[tuple[Facts, Facts]]:
        """(frame, tensor) for arguments of the model's methods that are away from home, from the outside in."""
        frames = [frame for frame in self.failure.frames if "module" in frame]
        pairs = ((frame, tensor) for frame in frames for tensor in frame.get("tensors", ()))
        return [(frame, t) for frame, t in pairs if t["argument"] and not t["state"] and self._is_stray(t)]

    def came_from_outside(self) -> bool:
        """Whether the model's caller supplied a stray tensor, which then is not the work of stray state."""
        outermost = next((frame for frame in self.failure.frames if "module" in frame and frame.get("tensors")), None)
        return any(frame is outermost and not frame["module"] for frame, _ in self.stray_inputs())


def find_placement(failure: Failure) -> Placement | None:
    scene = failure.note["model"]
    if failure.symptom != "cross-device" or not scene or not scene["devices"]:
        return None
    devices = scene["devices"]
    # Weights that were never loaded can outnumber the rest, and meta is still nobody's home.
    home = max(devices, key=lambda device: (device != "meta", devices[device]["parameters"], devices[device]["count"]))
    named = set(re.findall(r"\b(?:cpu|meta|(?:cuda|xpu|npu|mps|hpu|xla)(?::\d+)?)", failure.message))
    if home == "meta":  # none of the model was loaded, so the other device is where it belongs
        home = next(iter(sorted(named - {home})), home)
        devices = {home: {"count": 0, "parameters": 0, "tensors": []}, **devices}
    return Placement(failure, home, devices, named or {t["device"] for _, t in failure.tensors()} | set(devices))


def add_first_disagreement(failure: Failure, finding: Finding) -> None:
    """Deep mode saw where devices or dtypes first differed, which can be well before the module that raised."""
    if failure.symptom != "cross-device" and not re.search("dtype|(scalar|same) type", failure.message):
        return
    what = "devices" if failure.symptom == "cross-device" else "dtypes"
    since = max(failure.moment.pass_position, 0)
    notes = (note for note in failure.process.notes("disagreement") if note["what"] == what and note["event"] >= since)
    if (note := next(notes, None)) is None:
        return
    module = failure.names.module(note["module"])
    shown = ", ".join(f"{tensor['name']} {tensor[what[:-1]]}" for tensor in note["tensors"])
    finding.evidence.insert(0, f"The {what} first disagreed in {module.name or note['class']}: {shown}.")
    if module.name:
        if finding.cause == "misplaced-state" and finding.modules[0] == module.name:
            finding.confidence = "established"
        finding.modules = list(dict.fromkeys([module.name, *finding.modules]))
