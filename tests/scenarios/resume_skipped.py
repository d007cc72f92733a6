"""The folder given to load_checkpoint is one level too deep. DeepSpeed logs a line, and training starts anew."""

from toy import FIXED, OUT, TinyLM, done, log, make_engine, setup, train

setup()
first = make_engine(TinyLM())
train(first, 3)
first.save_checkpoint(OUT / "run")
engine = make_engine(TinyLM())
engine.load_checkpoint(OUT / "run" if FIXED else OUT / "run" / "global_step3")  # blame
log(f"resumed at step {engine.global_steps}")
train(engine, 3)
done()
