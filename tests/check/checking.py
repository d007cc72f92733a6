"""Ways for the tests to give `check` files."""

import json

from tests import jobs
from zerowatch._check import check


def pins(stack):
    lines = (jobs.TESTS / "stacks" / f"{stack}.txt").read_text().split()
    return dict(line.split("==") for line in lines if "==" in line)


def write(folder, files):
    for name, content in files.items():
        text = json.dumps(content, indent=1) if isinstance(content, dict) else content
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return [str(folder / name) for name in files]


def findings(folder, files, stack=None, ranks=None, rows=None, **versions):
    return check(write(folder, files), ranks, rows, {**(pins(stack) if stack else {}), **versions}).findings


def codes(findings):
    return [finding.code or finding.summary for finding in findings]
