"""Every rank held the whole model before it was partitioned.

Outside `zero.Init`, each rank builds or loads all the weights, and the engine partitions them only afterwards. Eight
ranks on a host then need eight copies. `from_pretrained` uses `zero.Init` only if the ZeRO-3 configuration exists by
then. It is `info` from 100 MiB on, and an error if memory runs out there.

**Fix.** Create `TrainingArguments` or `HfDeepSpeedConfig` before the model, or set accelerate's `zero3_init_flag`.
Build a model of your own under `deepspeed.zero.Init()`.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause

FROM_PRETRAINED = (
    "create TrainingArguments (or HfDeepSpeedConfig) before from_pretrained, or set accelerate's zero3_init_flag, so "
    "that it loads under zero.Init"
)
OWN_MODEL = "build the model under deepspeed.zero.Init(config_dict_or_path=config)"


CAUSE = Cause("loaded-whole", __doc__)
