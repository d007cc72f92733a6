"""One session for each process: a rank, a launcher, or dormant."""
