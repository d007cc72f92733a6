"""A DeepSpeed checkpoint could not be loaded."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="resume-failure",
    headline="ZeRORuntimeException: The checkpoint being loaded used a DP world size of 8 but the current world "
    "size is 4",
    summary="a DeepSpeed checkpoint could not be loaded",
    meaning="A ZeRO checkpoint is one shard for each rank, and holds pickled objects as well as tensors.",
    signatures=(
        Signature("The checkpoint being loaded used a DP world size of"),
        Signature("Can't find a valid checkpoint at"),
        Signature("Weights only load failed", near="LossScaler|ZeroStageEnum|deepspeed/runtime|zero_to_fp32"),
        Signature(r"Unsupported global: GLOBAL deepspeed\."),
    ),
    known_causes=(
        KnownCause(
            "the number of ranks has changed",
            "resume on the old number, or convert with ds_to_universal.py; zero_to_fp32.py keeps only the weights",
            "checkpoint-mismatch",
            hint="DP world size",
            against="[Ww]eights.only|valid checkpoint",
        ),
        KnownCause(
            "torch 2.6 made weights_only=True the default of torch.load",
            "upgrade DeepSpeed",
            hint="Weights only|Unsupported global",
            against="DP world size|valid checkpoint",
        ),
        KnownCause(
            "the folder has no global_step folder in it: it was saved with save_only_model, or without DeepSpeed",
            "check the path; to resume, save with save_only_model=False",
            "checkpoint-incomplete",
            hint="valid checkpoint",
            only_if="valid checkpoint",
        ),
    ),
)
