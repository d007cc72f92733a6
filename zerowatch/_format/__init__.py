"""The contract between the half that records and the half that reads. It needs only the standard library."""
