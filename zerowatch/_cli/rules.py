"""`zerowatch rules`"""

from __future__ import annotations

import difflib
import re
from argparse import Namespace
from pathlib import PurePosixPath

from zerowatch._errors import UnreadableInput
from zerowatch._output.pages import all_pages, listing

_MARKDOWN = re.compile(r"\[(?P<link_text>`[^`]+`)\]\([^)]+\)|^# `` | ``$|\*\*|^```.*\n", re.MULTILINE)


def main(arguments: Namespace) -> int:
    if arguments.code is None:
        print(listing())
        return 0
    pages = {PurePosixPath(path).stem: text for path, text in all_pages().items() if "/" in path}
    code = arguments.code.strip().lower().replace("_", "-")
    if code not in pages:
        close = difflib.get_close_matches(code, pages, 1) or [known for known in pages if code in known]
        raise UnreadableInput(
            f"no symptom or cause is called {code!r}. "
            + (f"Did you mean {close[0]}?" if close else "zerowatch rules lists them.")
        )
    print(_MARKDOWN.sub(lambda markup: markup["link_text"] or "", pages[code]), end="")
    return 0
