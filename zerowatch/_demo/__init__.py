"""The job that `zerowatch demo` runs."""
