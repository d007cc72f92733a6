"""`zerowatch report`"""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from zerowatch._analysis import pictures
from zerowatch._analysis.bug_report import render_markdown
from zerowatch._analysis.report import render_html
from zerowatch._analysis.run import Run
from zerowatch._cli.common import chosen_run, writing
from zerowatch._errors import UnreadableInput
from zerowatch._settings import say

_RENDERERS = {".html": render_html, ".htm": render_html, ".md": render_markdown}


def main(arguments: Namespace) -> int:
    render = _RENDERERS.get(Path(arguments.output).suffix.lower())
    if render is None:
        raise UnreadableInput(
            f"cannot tell what to write to {arguments.output}: end it in .html for a page, or in .md for a bug report"
        )
    recording = chosen_run(arguments)
    with writing(arguments.output) as path:
        path.write_text(render(Run(recording)), encoding="utf-8")
    if render is render_html and not pictures.can_draw():
        say(f"the report has no pictures. {pictures.HOW_TO_GET_THEM}")
    return 0
