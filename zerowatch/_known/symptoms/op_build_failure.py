"""DeepSpeed could not compile one of its extensions."""

from zerowatch._known.releases import Release, Releases
from zerowatch._known.symptom import KnownCause, Signature, Symptom

_OPS = "deepspeed/ops|op_builder|(cpu|fused)_(adam|lion|lamb|adagrad)|async_io|transformer_inference"
# DeepSpeed also prints both versions when it accepts the difference.
_REFUSED = r"torch was compiled with [\d.]+, unable to|Exception:[^:]{0,30}:? Installed CUDA version"
_SAME_MAJOR = r"Installed CUDA version (\d+)\.[\d.]+ does not match the version torch was compiled with \1\."
_REFUSED_MINOR = rf"{_SAME_MAJOR}[\d.]+, unable to"

SYMPTOM = Symptom(
    code="op-build-failure",
    headline="Installed CUDA version does not match the version torch was compiled with",
    summary="DeepSpeed could not compile one of its extensions",
    meaning="DeepSpeed builds its optimizers on first use. The later `'DeepSpeedCPUAdam' object has no attribute "
    "'ds_opt_adam'` is only the destructor of the half-built object.",
    signatures=(
        # The same words begin the notice that DeepSpeed accepts the difference.
        Signature(r"does not match the version torch was compiled with [\d.]+, unable to"),
        Signature(r"Exception:[^:]{0,30}:? Installed CUDA version [\d.]+ does not match"),
        Signature("ninja: build stopped", near=_OPS, elsewhere=_OPS, printed=True),
        Signature("Error building extension '", near=f"{_OPS}|extension 'utils'"),
        Signature("Ninja is required to load C", near=_OPS),
        Signature(r"Unable to JIT load the \w+ op due to"),
        Signature("has no attribute 'create_adam'"),
        Signature(r"_adam\.so: cannot open shared object"),
        Signature(r"_adam\.so: undefined symbol"),
        Signature("CUDA_HOME does not exist, unable to compile"),
        Signature("object has no attribute 'ds_opt_adam'"),
    ),
    known_causes=(
        KnownCause(
            "the CUDA toolkit differs from the one that torch was built with",
            "install the toolkit whose version torch.version.cuda gives, and point CUDA_HOME at it",
            hint=_REFUSED,
            against=_REFUSED_MINOR,
        ),
        KnownCause(
            "the toolkit differs from torch's only in its minor version, which an older DeepSpeed refuses",
            "set DS_SKIP_CUDA_CHECK=1, or install the matching toolkit",
            hint=_REFUSED_MINOR,
            only_if=_REFUSED_MINOR,
            releases=Releases(fixed_in=(Release("deepspeed", "0.20.3"),)),  # read from its source; perhaps earlier
        ),
        KnownCause(
            "a compiler or a header, such as Python.h, is missing",
            "read the compiler's first error, further up, and install what it lacks",
            hint=r"No such file or directory|CUDA_HOME",
        ),
    ),
    wont_help=("searching for the destructor's AttributeError", "trying versions at random"),
)
