"""An abort that comes before the group's timeout. Recordings of simulated NCCL jobs, edited."""

from tests.editing import diagnose, rewrite, unpack


def with_long_timeout(name, folder, message=None):
    def change(kind, facts):
        if kind == "group":
            return facts | {"timeout": 1800}
        return facts | {"message": message} if kind == "exception" and message else facts

    for process in unpack(name, folder):
        rewrite(process, change)
    return diagnose(folder).findings[0]


def test_an_early_abort_does_not_clear_the_rank_that_waited(tmp_path):
    top = with_long_timeout("nccl_stuck_rank", tmp_path)
    assert (top.cause, top.confidence, top.wont_help) == ("rank-stalled", "possible", [])
    assert "before that group's timeout" in " ".join(top.evidence)


def test_a_waiting_ranks_own_gpu_error_is_not_taken_for_garbage(tmp_path):
    top = with_long_timeout("nccl_garbage_object", tmp_path, "CUDA error: uncorrectable ECC error encountered")
    assert (top.cause, top.ranks) == ("device-error", [1])
