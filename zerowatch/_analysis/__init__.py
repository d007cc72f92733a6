"""A recording as DataFrames and answers, for notebooks."""
