"""Train on a language loss and a z-loss from one forward pass."""

from toy import FIXED, TinyLM, batch, done, lm_loss, make_engine, setup

setup()
engine = make_engine(TinyLM())
for step in range(4):
    ids = batch(step)
    logits = engine(ids)
    main, z_loss = lm_loss(logits, ids), 1e-3 * logits.logsumexp(-1).square().mean()
    if FIXED:
        engine.backward(main + z_loss)
    else:
        engine.backward(main, retain_graph=True)  # blame
        engine.backward(z_loss)  # blame
    engine.step()
done()
