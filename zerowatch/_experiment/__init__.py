"""Outside a rehearsal: the sandbox that it runs in, its progress, and the verdict on it."""
