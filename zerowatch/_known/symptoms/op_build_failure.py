"""DeepSpeed could not compile one of its extensions."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

_OPS = "deepspeed/ops|op_builder|(cpu|fused)_(adam|lion|lamb|adagrad)|async_io|transformer_inference"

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
            "install the matching toolkit; if only the minor version differs, set DS_SKIP_CUDA_CHECK=1",
            hint="torch was compiled with",
        ),
        KnownCause(
            "a compiler or a header, such as Python.h, is missing",
            "read the compiler's first error, further up, and install what it lacks",
            hint=r"No such file or directory|CUDA_HOME",
        ),
    ),
    wont_help=("searching for the destructor's AttributeError", "trying versions at random"),
)
