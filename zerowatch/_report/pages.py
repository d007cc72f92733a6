"""The page of each cause and symptom, for `zerowatch rules` and for docs/."""

from __future__ import annotations

import inspect
import textwrap

from zerowatch._diagnose.leads import rank_leads
from zerowatch._diagnose.rules import Rule, all_rules
from zerowatch._symptoms import SYMPTOMS, Sighting, Symptom


def _fill(text: str, lead: str = "") -> str:
    return textwrap.fill(
        text,
        118,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _title(rule: Rule) -> str:
    return (rule.doc or "").partition("\n")[0].rstrip(".")


def _sentence(text: str) -> str:
    is_word = text.split()[0].isalpha()  # a name from code keeps its case
    return f"{text[0].upper() if is_word else text[0]}{text[1:]}."


def cause_page(rule: Rule) -> str:
    symptoms = [SYMPTOMS[code] for code in rule.symptoms]
    seen = ["```text", *(symptom.headline for symptom in symptoms), "```", ""] if symptoms else []
    links = ", ".join(f"[`{symptom.code}`](../symptoms/{symptom.code}.md)" for symptom in symptoms)
    body = inspect.cleandoc(rule.doc or "").partition("\n\n")[2]
    ending = _fill(
        f"Cause `{rule.code}`. " + (f"It shows as {links}." if links else "It has no error text of its own.")
    )
    return "\n".join([f"# {_title(rule)}", "", *seen, body, "", ending, ""])


def symptom_page(symptom: Symptom) -> str:
    lines = [
        f"# `` {symptom.headline} ``",
        "",
        _fill(f"{_sentence(symptom.summary)} {symptom.meaning}"),
        "",
        "## Known causes",
        "",
    ]
    proved = {rule.code for rule in all_rules()}
    for entry in rank_leads(symptom, Sighting("", ""), {}):
        link = f" See [`{entry.lead.cause}`](../causes/{entry.lead.cause}.md)." if entry.lead.cause in proved else ""
        lines.append(_fill(f"{_sentence(entry.lead.text)} **Fix:** {entry.fix}.{link}", "- "))
    if symptom.wont_help:
        lines += ["", "## What won't help", "", *(_fill(_sentence(remedy), "- ") for remedy in symptom.wont_help)]
    ending = (
        f"Symptom `{symptom.code}`. `zerowatch explain job.log` ranks these by your log; `ZEROWATCH=1` records "
        "the next run."
    )
    return "\n".join([*lines, "", _fill(ending), ""])


def all_pages() -> dict[str, str]:
    """Path under docs/ -> text."""
    rules = sorted(all_rules(), key=lambda rule: rule.code)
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
        *(f"| [`{rule.code}`](causes/{rule.code}.md) | {_title(rule)} |" for rule in rules),
        "",
    ]
    return {
        "rules.md": "\n".join(index),
        **{f"symptoms/{code}.md": symptom_page(symptom) for code, symptom in SYMPTOMS.items()},
        **{f"causes/{rule.code}.md": cause_page(rule) for rule in rules},
    }


def listing() -> str:
    causes = sorted((rule.code, _title(rule)) for rule in all_rules())
    symptoms = sorted(
        (code, textwrap.shorten(symptom.headline, 84, placeholder=" ...")) for code, symptom in SYMPTOMS.items()
    )
    sections = (("Symptoms (what you saw)", symptoms), ("Causes (what a recording can prove)", causes))
    blocks = ["\n".join([f"{title}:", *(f"  {code:<33}{text}" for code, text in rows)]) for title, rows in sections]
    return "\n\n".join([*blocks, "zerowatch rules CODE says more about one."])
