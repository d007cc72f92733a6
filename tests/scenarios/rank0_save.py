"""Save a checkpoint from the main process only, as one would with DDP."""

from toy import FIXED, OUT, RANK, TinyLM, done, make_engine, setup, train

setup()
engine = make_engine(TinyLM())
for _ in range(2):
    train(engine, 3)
    if FIXED or RANK == 0:
        engine.save_checkpoint(str(OUT))  # blame
done()
