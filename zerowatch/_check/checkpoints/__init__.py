"""Says whether a checkpoint can be resumed or loaded, from its files' indexes. Nothing is unpickled."""
