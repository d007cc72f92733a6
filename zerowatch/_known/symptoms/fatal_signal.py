"""Native code crashed."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

_NAMES = "Segmentation fault|Floating[ -]point exception|Illegal instruction"
_SIGNALS = "SIG(SEGV|FPE|ILL)"
_HEAP = (
    r"(free|malloc|realloc|munmap_chunk)\(\): (invalid|corrupted|double free|unaligned|unsorted|mismatching)",
    "double free or corruption",
    "corrupted (size vs|double-linked list)",
)

SYMPTOM = Symptom(
    code="fatal-signal",
    headline="Signal 11 (SIGSEGV) received by PID",
    summary="a rank crashed in native code",
    meaning="Such a crash leaves no Python exception. With PYTHONFAULTHANDLER=1 it prints the line that it was at.",
    signatures=(
        Signature(rf"Signal \d+ \({_SIGNALS}\) received by PID", printed=True, at_an_end=True),
        Signature(r"failed \(exitcode: -(4|8|11)\)", printed=True),
        Signature("exits with return code = -(4|8|11)", printed=True),
        Signature(f"Fatal Python error: ({_NAMES})", printed=True),
        Signature(rf"({_NAMES}) \(core dumped\)", printed=True, at_an_end=True),
        Signature(rf"srun: error: [\w.-]+: tasks? [\d,-]+: ({_NAMES})", printed=True, at_an_end=True),
        Signature(r"Caught signal (4|8|11) \(", printed=True, at_an_end=True),
        Signature(rf"died with <Signals\.{_SIGNALS}", printed=True),
        Signature(f"terminated with signal {_SIGNALS}", printed=True),
        Signature(f"is killed by signal: ({_NAMES})"),
        *(Signature(text, printed=True, at_an_end=True) for text in _HEAP),
    ),
    known_causes=(
        KnownCause(
            "an old cuBLAS divided by zero in a bf16 product, as it does on the H20",
            "on an H20, upgrade nvidia-cublas-cu12 if it is older than 12.4.5.8",
            only_if=r"SIGFPE|Floating|(exitcode:|return code =) -8",
        ),
        KnownCause(
            "an extension, such as CPU Adam, was compiled for another processor",
            "delete ~/.cache/torch_extensions, and let it compile on the machine that runs it",
            only_if=r"SIGILL|Illegal instruction|(exitcode:|return code =) -4",
        ),
        KnownCause(
            "an extension (flash-attn, one of DeepSpeed's, a decoder of data) has a bug or was built for another torch",
            "run again with PYTHONFAULTHANDLER=1, and reinstall or replace the extension that its line calls",
        ),
    ),
)
