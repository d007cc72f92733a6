"""A load reported weights of the body as missing."""

import re

from zerowatch._known.symptom import KnownCause, Signature, Symptom
from zerowatch._known.warnings import weights_not_loaded

_LAYER = r"\.(layers?|blocks?|h)\.[\d{]"
_NEW_BY_DESIGN = "lora|adapter|cross_?att"


def _is_of_the_body(match: re.Match[str]) -> bool:
    return not re.search(_NEW_BY_DESIGN, match[0])


SYMPTOM = Symptom(
    code="weights-missing",
    headline="LOAD REPORT: model.layers.{0...63}.mlp.down_proj.weight MISSING",
    summary="weights inside the model's layers were not loaded, and are random",
    meaning="from_pretrained only logs that, and the job goes on with a high loss. A new head is not counted.",
    signatures=(
        Signature(rf"{_LAYER}[\w.,{{}}]{{0,200}}\| MISSING", printed=True, at_an_end=True, test=_is_of_the_body),
        Signature(rf"and are newly initialized: \[[^]]{{0,400}}?{_LAYER}[\w.]*", printed=True, test=_is_of_the_body),
    ),
    known_causes=(
        KnownCause(
            "under zero.Init, transformers 5.0 to 5.5 lose the weights that they rename or fuse on load",
            None,
            "weights-not-loaded",
            only_if="MISSING",
            releases=weights_not_loaded.LOSES_KEYS_UNDER_INIT,
        ),
        KnownCause(
            "the checkpoint's keys are those of another class, or have a wrapper's prefix",
            "load it with the class and configuration that saved it",
            "weights-not-loaded",
        ),
    ),
)
