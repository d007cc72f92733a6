"""The half that runs inside the job. Standard library only."""
