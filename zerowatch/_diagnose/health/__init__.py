"""Whether a job learns: what its curves and its notes about steps say."""
