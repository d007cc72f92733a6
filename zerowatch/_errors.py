"""What a command can refuse. Each message says why, and what to do."""


class Refusal(ValueError):
    pass


class UnreadableInput(Refusal):
    """A recording, log, configuration or checkpoint cannot be used."""


class BadOption(Refusal):
    """The command line asks for something that cannot be."""


class CannotRehearse(Refusal):
    """This machine cannot run the job safely."""
