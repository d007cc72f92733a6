"""What `zerowatch.load` returns: DataFrames and answers, for notebooks."""
