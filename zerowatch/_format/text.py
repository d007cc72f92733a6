"""The kinds of text in a recording. Every text field is declared with one of these, and never as a bare `str`.

They say what may be published. Sharing drops a field, a key or a note that is not declared.
"""

from __future__ import annotations

import enum
from typing import Annotated, Any


class Text(enum.Enum):
    CODE = enum.auto()
    PRIVATE = enum.auto()
    MESSAGE = enum.auto()
    PROBLEM = enum.auto()
    SOURCE_FILE = enum.auto()
    VARIABLE = enum.auto()
    KEY = enum.auto()
    METRIC = enum.auto()
    SAVED_FILE = enum.auto()
    CHECKPOINT_NAME = enum.auto()
    THREAD_NAME = enum.auto()
    HOST = enum.auto()
    LAUNCH_NAME = enum.auto()
    RUN_KEY = enum.auto()
    CONFIG = enum.auto()
    ENVIRONMENT = enum.auto()


# Published as it is: a word of zerowatch's or a library's, or the name of a class, function, module or weight.
Code = Annotated[str, Text.CODE]
Setting = Annotated[Any, Text.CODE]  # a number, a switch, or the value of an enum

# Never published: it becomes None if the field allows that, and empty otherwise. When in doubt, choose this.
Private = Annotated[str, Text.PRIVATE]

# Private too, but the diagnosis reads them. What libraries are known to write stays, and the rest gets a stand-in.
Message = Annotated[str, Text.MESSAGE]  # of an exception, whose class is the field `type` beside it
Problem = Annotated[str, Text.PROBLEM]  # why a probe or the disk failed
SourceFile = Annotated[str, Text.SOURCE_FILE]  # its path; the field `library` beside it says whose it is
Variable = Annotated[str, Text.VARIABLE]  # a variable's name, and then keys into it, with dots between
Key = Annotated[str, Text.KEY]  # of a dictionary, a state dict or keyword arguments, which can come from data
Metric = Annotated[str, Text.METRIC]  # the name under which a trainer logs a number
SavedFile = Annotated[str, Text.SAVED_FILE]
CheckpointName = Annotated[str, Text.CHECKPOINT_NAME]  # a tag, or a file in a checkpoint
ThreadName = Annotated[str, Text.THREAD_NAME]
Host = Annotated[str, Text.HOST]
LaunchName = Annotated[str, Text.LAUNCH_NAME]
RunKey = Annotated[str, Text.RUN_KEY]
Config = Annotated[dict[str, Any], Text.CONFIG]  # DeepSpeed's, with its keys and values at any depth
Environment = Annotated[dict[str, str], Text.ENVIRONMENT]
