"""Train an adapter on a frozen model, keep the checkpoints small, and resume from one."""

from toy import FIXED, OUT, Block, TinyLM, done, make_engine, setup, train


def adapted():
    model = TinyLM().requires_grad_(False)
    model.blocks.append(Block())
    return model


setup()
first = make_engine(adapted())
train(first, 2)
first.save_checkpoint(OUT, exclude_frozen_parameters=True)
second = make_engine(adapted())
if FIXED:
    second.load_checkpoint(OUT, load_module_strict=False)
else:
    second.load_checkpoint(OUT)  # blame
train(second, 2)
done()
