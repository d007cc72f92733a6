"""Let the main process fetch and build the model first, so that the others find it in the cache."""

from contextlib import nullcontext

import deepspeed
from accelerate import PartialState
from toy import FIXED, TinyLM, accelerate_setup, config, done, make_engine, train


def load_model():
    with deepspeed.zero.Init(config_dict_or_path=config()):
        return TinyLM()


accelerate_setup()
with nullcontext() if FIXED else PartialState().main_process_first():  # blame
    model = load_model()  # blame
train(make_engine(model), 3)
done()
