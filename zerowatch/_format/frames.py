"""Which frames of a stack a finding points to. The recorder and the reader both ask."""

from __future__ import annotations

from zerowatch._format.parts import Frame

_NO_PROGRAMS = ("python", "zerowatch", "torch", "deepspeed")


def own_package(frames: list[Frame]) -> str | None:
    """Whose frames count as the job's own. None stands for the user.

    A user who wrote only a configuration has no frame. The program that they started, such as LLaMA-Factory, then
    stands in. `frames` runs from the inside out.
    """
    packages = [frame.package for frame in frames]
    is_main_thread = any(frame.function == "<module>" for frame in frames)
    if None in packages or not is_main_thread:
        return None
    return next((package for package in reversed(packages) if package not in _NO_PROGRAMS), None)
