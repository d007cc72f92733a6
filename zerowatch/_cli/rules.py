"""`zerowatch rules`"""

from __future__ import annotations

import difflib
import re
from argparse import Namespace
from pathlib import PurePosixPath

from zerowatch._diagnose.causes import all_causes
from zerowatch._errors import UnreadableInput
from zerowatch._known.symptoms import SYMPTOMS
from zerowatch._output.documents import Rule, Rules, as_text
from zerowatch._output.pages import all_pages, listing

_MARKDOWN = re.compile(r"\[(?P<link_text>`[^`]+`)\]\([^)]+\)|^# `` | ``$|\*\*|^```.*\n", re.MULTILINE)


def _page(code: str) -> str:
    pages = {PurePosixPath(path).stem: text for path, text in all_pages().items() if "/" in path}
    if code not in pages:
        close = difflib.get_close_matches(code, pages, 1) or [known for known in pages if code in known]
        raise UnreadableInput(
            f"no symptom or cause is called {code!r}. "
            + (f"Did you mean {close[0]}?" if close else "zerowatch rules lists them.")
        )
    return _MARKDOWN.sub(lambda markup: markup["link_text"] or "", pages[code])


def main(arguments: Namespace) -> int:
    code = arguments.code and arguments.code.strip().lower().replace("_", "-")
    text = None if code is None else _page(code)
    if arguments.json:
        titles = [("symptom", str(symptom.code), symptom.headline) for symptom in SYMPTOMS.values()]
        titles += [("cause", cause.code, cause.title) for cause in all_causes().values()]
        rules = [Rule(code=name, kind=kind, title=title, text=text) for kind, name, title in titles]
        print(as_text(Rules(rules=[rule for rule in rules if code in (None, rule["code"])])))
    else:
        print(text.rstrip("\n") if text else listing())
    return 0
