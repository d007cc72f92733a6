"""bf16 on DeepSpeed 0.18. One NaN gradient at step 2 ruins the weights, and the gradient norm then reads 1.0."""

from toy import FIXED, RANK, TinyLM, batch, config, done, lm_loss, log, make_engine, setup, update

setup()
model = TinyLM()
engine = make_engine(model, {**config(), "bf16": {"enabled": True}, "gradient_clipping": 1.0})
for step in range(6):
    ids = batch(step)
    logits = engine(ids).float()
    temperature = 0.0 if (step, RANK) == (2, 1) and not FIXED else 1.0
    loss = lm_loss(logits / temperature, ids)
    update(engine, loss)
    if step == 0:
        engine.save_checkpoint("out")
log(f"spoilt: {bool(loss.isnan())}, gradient norm {float(engine.get_global_grad_norm()):.4f}")
done()
