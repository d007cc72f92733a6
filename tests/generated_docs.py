"""The tables in the hand-written pages that would otherwise copy code. Each stands between two marks."""

import argparse
import re

from zerowatch._cli.parser import GROUPS, build_parser
from zerowatch._diagnose.causes import all_causes
from zerowatch._diagnose.laws.law import Law
from zerowatch._known.silent_bugs import SILENT_BUGS

BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _sentence(text):
    return text[0].upper() + text[1:] if text.split()[0].isalpha() else text


def _table(heading, rows):
    return [f"| {' | '.join(heading)} |", "|" + "---|" * len(heading), *(f"| {' | '.join(row)} |" for row in rows)]


def laws():
    def causes(law):
        return ", ".join(f"[`{code}`](causes/{code}.md)" for code, cause in all_causes().items() if cause.law is law)

    return _table(("Law", "Code", "Causes"), [(_sentence(law.value), f"`{law.code}`", causes(law)) for law in Law])


def bugs():
    def releases(bug):
        since = [f"{release.library} from {release.version}" for release in bug.releases.since]
        return (
            ", ".join([*since, *(f"{each.library} before {each.version}" for each in bug.releases.fixed_in)]) or "all"
        )

    rows = [(_sentence(bug.what), _sentence(bug.condition), releases(bug), bug.severity) for bug in SILENT_BUGS]
    return _table(("What goes wrong", "When", "Releases", "Severity"), rows)


def _option(action):
    value = "" if action.nargs == 0 else action.metavar or "\\|".join(action.choices or [action.dest.upper()])
    return f"`{' '.join([', '.join(action.option_strings), value]).strip()}`"


def commands():
    parsers = build_parser()[1]
    lines = []
    for title, names in GROUPS.items():
        lines += [f"### {title.capitalize()}", ""]
        for parser, name in ((parsers[name], name) for name in names):
            actions = [each for each in parser._actions if each.help and not isinstance(each, argparse._HelpAction)]
            takes_command = any(each.nargs == argparse.REMAINDER for each in parser._actions)
            lines += [f"#### `zerowatch {name}{' -- COMMAND' * takes_command}`", ""]
            lines += [
                " ".join(filter(None, [parser.description, (parser.epilog or "").partition("Example")[0].strip()])),
                "",
            ]
            if actions:
                lines += [
                    *_table(("Argument", "Meaning"), [(_option(each), _sentence(each.help)) for each in actions]),
                    "",
                ]
    return lines[:-1]


def refreshed(page):
    return BLOCK.sub(lambda found: found[1] + "\n".join(globals()[found[2]]()) + f"\n{found[3]}", page)
