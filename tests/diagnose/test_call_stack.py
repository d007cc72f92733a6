import pytest

from zerowatch._diagnose.model.endings.call_stack import printed_frame


@pytest.mark.parametrize(
    ("path", "library"),
    [
        ("/env/lib/python3.11/site-packages/torch/distributed/c10d.py", "torch.distributed.c10d"),
        ("/env/lib/python3.11/threading.py", "python"),
        ("multiprocessing/connection.py", "python"),
        ("/src/DeepSpeed/deepspeed/comm/comm.py", "deepspeed.comm.comm"),
        ("/src/trl/examples/scripts/sft.py", ""),
        ("/project/datasets/mine.py", ""),
        ("train.py", ""),
    ],
)
def test_whose_a_path_is(path, library):
    assert printed_frame(path, 1, "f").library == library
