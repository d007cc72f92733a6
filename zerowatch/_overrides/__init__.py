"""Inside a rehearsal: what stands in for the GPU, the model, the data and the schedule. No real job imports it."""
