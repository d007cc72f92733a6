"""The helper processes through which a job explains itself while it runs."""
