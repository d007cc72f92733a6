"""Takes the stacks of this machine's running ranks, through py-spy."""
