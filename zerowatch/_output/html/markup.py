"""The HTML templates, with everything from the job escaped."""

from __future__ import annotations

import functools
from typing import Any

import jinja2
from markupsafe import Markup

from zerowatch._console import printable
from zerowatch._diagnose.findings.finding import Diagnosis
from zerowatch._output import terminal


def _shown(value: Any) -> Any:
    """Escaping leaves alone what reorders text, and lone surrogates, which no file can hold."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("zerowatch._output.html"),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["terminal"] = terminal
    return environment


def verdict_values(diagnosis: Diagnosis) -> dict[str, Any]:
    """What templates/findings.html shows."""
    return {
        "findings": diagnosis.findings,
        "directory": diagnosis.directory,
        "all_clear": terminal.verdict(diagnosis) if diagnosis.is_clear else None,
        "scope": terminal.scope_lines(diagnosis),
        "notes": diagnosis.notes,
    }


def fill(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)
