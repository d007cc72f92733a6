"""The page of each cause and symptom, for `zerowatch rules` and for docs/."""

from __future__ import annotations

import textwrap

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes import all_causes
from zerowatch._known.symptom import Symptom
from zerowatch._known.symptoms import SYMPTOMS


def _fill(text: str, bullet: str = "") -> str:
    return textwrap.fill(
        text,
        118,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _sentence(text: str) -> str:
    is_word = text.split()[0].isalpha()  # a name from code keeps its case
    return f"{text[0].upper() if is_word else text[0]}{text[1:]}."


def cause_page(cause: Cause) -> str:
    symptoms = [SYMPTOMS[code] for code in cause.symptoms]
    seen = ["```text", *(symptom.headline for symptom in symptoms), "```", ""] if symptoms else []
    links = ", ".join(f"[`{symptom.code}`](../symptoms/{symptom.code}.md)" for symptom in symptoms)
    law = f"It breaks the law that {cause.law.value}. " if cause.law else ""
    ending = _fill(
        f"Cause `{cause.code}`. {law}" + (f"It shows as {links}." if links else "It has no error text of its own.")
    )
    return "\n".join([f"# {cause.title}", "", *seen, cause.text, "", ending, ""])


def symptom_page(symptom: Symptom) -> str:
    lines = [
        f"# `` {symptom.headline} ``",
        "",
        _fill(f"{_sentence(symptom.summary)} {symptom.meaning}"),
        "",
        "## Known causes",
        "",
    ]
    for known in symptom.known_causes:
        link = f" See [`{known.cause}`](../causes/{known.cause}.md)." if known.cause else ""
        lines.append(_fill(f"{_sentence(known.text)} **Fix:** {known.advice({})}.{link}", "- "))
    if symptom.wont_help:
        lines += ["", "## What won't help", "", *(_fill(_sentence(remedy), "- ") for remedy in symptom.wont_help)]
    ending = (
        f"Symptom `{symptom.code}`. `zerowatch explain job.log` ranks these by your log; `ZEROWATCH=1` records "
        "the next run."
    )
    return "\n".join([*lines, "", _fill(ending), ""])


def all_pages() -> dict[str, str]:
    """Path under docs/ -> text."""
    causes = all_causes().values()
    index = [
        "# Symptoms and causes",
        "",
        "A *symptom* is what you saw. A *cause* is what a recording can prove. `zerowatch rules CODE` prints "
        "any of these",
        "pages. Every cause is reproduced by a real job in the tests. The symptoms' other causes and remedies "
        "were gathered",
        "from public bug reports, and were not reproduced.",
        "",
        "| Symptom | What you saw |",
        "|---|---|",
        *(
            f"| [`{code}`](symptoms/{code}.md) | `` {symptom.headline} `` |"
            for code, symptom in sorted(SYMPTOMS.items())
        ),
        "",
        "| Cause | What happened |",
        "|---|---|",
        *(f"| [`{cause.code}`](causes/{cause.code}.md) | {cause.title} |" for cause in causes),
        "",
    ]
    return {
        "rules.md": "\n".join(index),
        **{f"symptoms/{code}.md": symptom_page(symptom) for code, symptom in SYMPTOMS.items()},
        **{f"causes/{cause.code}.md": cause_page(cause) for cause in causes},
    }


def listing() -> str:
    causes = sorted((cause.code, cause.title) for cause in all_causes().values())
    symptoms = sorted(
        (code, textwrap.shorten(symptom.headline, 84, placeholder=" ...")) for code, symptom in SYMPTOMS.items()
    )
    sections = (("Symptoms (what you saw)", symptoms), ("Causes (what a recording can prove)", causes))
    blocks = ["\n".join([f"{title}:", *(f"  {code:<33}{text}" for code, text in rows)]) for title, rows in sections]
    return "\n\n".join([*blocks, "zerowatch rules CODE says more about one."])
