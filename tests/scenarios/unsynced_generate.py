"""Every rank generates up to max_length, but rank 1 has the longer prompt and finishes first."""

from toy import FIXED, RANK, batch, done, hf_model, log, make_engine, setup, update

setup()
model = hf_model()
engine = make_engine(model)
for step in range(3):
    prompt = batch(step, length=4 + 3 * RANK)
    ids = model.generate(prompt, max_length=10, synced_gpus=FIXED)  # blame
    log(f"step {step}: generated {ids.shape[1] - prompt.shape[1]} tokens")
    update(engine, engine(input_ids=ids, labels=ids).loss)
done()
