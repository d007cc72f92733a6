"""A hand-written config with British spelling."""

from toy import FIXED, TinyLM, done, log, make_engine, setup, train

setup()
section = "zero_optimization" if FIXED else "zero_optimisation"
model = TinyLM()
engine = make_engine(model, {"train_micro_batch_size_per_gpu": 2, section: {"stage": 3, "reduce_bucket_size": 100_000}})
train(engine, 4)
log(f"EVIDENCE stage {engine.zero_optimization_stage()}, partitioned {hasattr(model.head.weight, 'ds_id')}")
done()
