"""Errors from configuration, installation and resuming."""

from zerowatch._symptoms.symptom import Lead, Sign, Symptom

_OPS = "deepspeed/ops|op_builder|(cpu|fused)_(adam|lion|lamb|adagrad)|async_io|transformer_inference"

SYMPTOMS = (
    Symptom(
        "batch-config-mismatch",
        "AssertionError: Check batch related parameters. train_batch_size is not equal to micro_batch_per_gpu * ...",
        "DeepSpeed's configuration disagrees with itself or with the trainer",
        "The total batch must equal the micro-batch times the accumulation times the ranks, and fixed values in the "
        "JSON must equal the trainer's arguments.",
        (Sign("train_batch_size is not equal to micro_batch_per_gpu"), Sign("DeepSpeed config values that mismatch")),
        (
            Lead(
                "the total batch does not divide over this number of ranks",
                'set the batch sizes to "auto", or make them divide',
                hint=r"!= \d+ \* \d+ \* ([2-9]|1\d)",
                against="values that mismatch",
            ),
            Lead(
                "DeepSpeed saw one rank, although several were meant",
                "check the launcher and its number of processes",
                hint="clue:world-of-one",
                against="values that mismatch",
            ),
            Lead(
                "the JSON fixes a value that the trainer's arguments set otherwise",
                'set that value to "auto" in the JSON',
                hint="values that mismatch",
                against="is not equal to",
            ),
        ),
        ("changing the numbers to fit, when the number of ranks is what is wrong", "rebuilding the environment"),
    ),
    Symptom(
        "op-build-failure",
        "Installed CUDA version does not match the version torch was compiled with",
        "DeepSpeed could not compile one of its extensions",
        "DeepSpeed builds its optimizers on first use. The later `'DeepSpeedCPUAdam' object has no attribute "
        "'ds_opt_adam'` is only the destructor of the half-built object.",
        (
            # The same words begin the notice that DeepSpeed accepts the difference.
            Sign(r"does not match the version torch was compiled with [\d.]+, unable to"),
            Sign(r"Exception:[^:]{0,30}:? Installed CUDA version [\d.]+ does not match"),
            Sign("ninja: build stopped", near=_OPS, elsewhere=_OPS, printed=True),
            Sign("Error building extension '", near=f"{_OPS}|extension 'utils'"),
            Sign("Ninja is required to load C", near=_OPS),
            Sign(r"Unable to JIT load the \w+ op due to"),
            Sign("has no attribute 'create_adam'"),
            Sign(r"_adam\.so: cannot open shared object"),
            Sign(r"_adam\.so: undefined symbol"),
            Sign("CUDA_HOME does not exist, unable to compile"),
            Sign("object has no attribute 'ds_opt_adam'"),
        ),
        (
            Lead(
                "the CUDA toolkit differs from the one that torch was built with",
                "install the matching toolkit; if only the minor version differs, set DS_SKIP_CUDA_CHECK=1",
                hint="torch was compiled with",
            ),
            Lead(
                "a compiler or a header, such as Python.h, is missing",
                "read the compiler's first error, further up, and install what it lacks",
                hint=r"No such file or directory|CUDA_HOME",
            ),
        ),
        ("searching for the destructor's AttributeError", "trying versions at random"),
    ),
    Symptom(
        "resume-failure",
        "ZeRORuntimeException: The checkpoint being loaded used a DP world size of 8 but the current world size is 4",
        "a DeepSpeed checkpoint could not be loaded",
        "A ZeRO checkpoint is one shard for each rank, and holds pickled objects as well as tensors.",
        (
            Sign("The checkpoint being loaded used a DP world size of"),
            Sign("Weights only load failed", near="LossScaler|ZeroStageEnum|deepspeed/runtime|zero_to_fp32"),
            Sign(r"Unsupported global: GLOBAL deepspeed\."),
        ),
        (
            Lead(
                "the number of ranks has changed",
                "resume on the old number, or convert with ds_to_universal.py; zero_to_fp32.py keeps only the weights",
                hint="DP world size",
                against="[Ww]eights.only",
            ),
            Lead(
                "torch 2.6 made weights_only=True the default of torch.load",
                "upgrade DeepSpeed",
                hint="Weights only|Unsupported global",
                against="DP world size",
            ),
        ),
    ),
    Symptom(
        "device-map-rejected",
        "ValueError: DeepSpeed Zero-3 is not compatible with `low_cpu_mem_usage=True` or with passing a `device_map`",
        "from_pretrained was told where to place a model that ZeRO-3 places itself",
        "This is a deliberate guard in transformers.",
        (Sign("DeepSpeed Zero-3 is not compatible with"),),
        (
            Lead(
                "the script or its framework passes device_map or low_cpu_mem_usage",
                "remove that argument",
                hint="device_map",
            ),
        ),
        ("turning on offload",),
    ),
    Symptom(
        "no-sync-incompatible",
        "AssertionError: no_sync context manager is incompatible with gradient partitioning logic of ZeRO stage 3",
        "gradient accumulation entered no_sync, which DeepSpeed refuses",
        "From 0.16.0 DeepSpeed asserts in no_sync under stages 2 and 3, and older Trainers and accelerate enter it.",
        (Sign("no_sync context manager is incompatible with gradient partitioning"),),
        (
            Lead(
                "DeepSpeed 0.16.0 or later is paired with an older transformers or accelerate",
                "upgrade accelerate to 1.9.0 or later (under a Trainer, transformers 4.47.1 does too), or use "
                "DeepSpeed 0.15.4",
                hint="no_sync",
            ),
        ),
        ("ZeRO stage 2, which asserts too", "an accumulation of 1, which changes the batch size"),
    ),
    Symptom(
        "prefetch-bucket-float",
        "ValidationError: 1 validation error for DeepSpeedZeroConfig: stage3_prefetch_bucket_size",
        "stage3_prefetch_bucket_size was given a fraction",
        '"auto" was filled in with 0.9 times the square of the hidden size, and DeepSpeed from 0.15.0 '
        "wants an integer.",
        (Sign("stage3_prefetch_bucket_size.{0,120}?Input should be a valid integer"),),
        (
            Lead(
                'an older transformers or accelerate filled in "auto"',
                "set stage3_prefetch_bucket_size to an integer, or upgrade both",
                hint="valid integer",
            ),
        ),
        ("pinning DeepSpeed 0.14.0, which clashes with newer torch",),
    ),
    Symptom(
        "empty-param-group",
        "ValueError: zip() argument 2 is longer than argument 1, in lr_scheduler.py",
        "the scheduler and the optimizer disagree about the number of parameter groups",
        "DeepSpeed drops a parameter group that is empty, and torch from 2.10 checks the lengths.",
        (
            Sign(
                r"zip\(\) argument 2 is (longer|shorter) than argument 1",
                near="lr_schedule|_update_lr|param_groups",
            ),
            Sign(
                "IndexError: list index out of range",
                near=r"stage3\.py.{0,40}_optimizer_step|optimizer\.param_groups\[param_group_id",
            ),
        ),
        (
            Lead(
                "with LoRA, the trainer's group of weights without decay is empty",
                "define the optimizer in the DeepSpeed configuration, or pass one with no empty group",
                hint="lr_scheduler|_update_lr",
            ),
        ),
    ),
)
