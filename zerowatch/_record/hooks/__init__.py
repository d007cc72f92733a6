"""How an integration attaches to a library without the job noticing."""
