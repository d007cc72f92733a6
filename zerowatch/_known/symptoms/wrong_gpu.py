"""The ranks do not each have a GPU."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

_SHARED = "Duplicate GPU|same GPU"

SYMPTOM = Symptom(
    code="wrong-gpu",
    headline="Duplicate GPU detected : rank 3 and rank 0 both on CUDA device",
    summary="two ranks use the same GPU, or a rank asks for one that is not there",
    meaning="NCCL needs one GPU for each rank, and a rank takes the one that its LOCAL_RANK numbers.",
    signatures=(
        Signature("Duplicate GPU detected", printed=True),
        Signature("using the same GPU", near="NCCL|nccl", printed=True),
        Signature("invalid device ordinal"),
    ),
    known_causes=(
        KnownCause(
            "more ranks were started on a host than it has visible GPUs",
            "match --nproc-per-node or num_processes to CUDA_VISIBLE_DEVICES; under Slurm, use --gpus-per-node",
            hint="invalid device ordinal",
        ),
        KnownCause(
            "a collective ran before each rank had chosen its device",
            "call torch.cuda.set_device(local_rank) first, and name no fixed device such as cuda:0",
            only_if=_SHARED,
        ),
    ),
)
