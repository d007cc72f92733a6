"""Every scenario, with what zerowatch must say about it. The expectations are model-labelled.

A scenario is a real job in scenarios/. With `--fixed` it runs without its fault. `# blame` marks a line that the
finding must point to.
"""

from dataclasses import dataclass, field

STACKS = ("2024-10", "2025-02", "2025-11", "current")


@dataclass(frozen=True)
class Scenario:
    name: str
    cause: str | None = None
    prints: str = ""  # proves that the job really failed in this way
    symptom: str | None = None
    script: str = ""
    args: tuple[str, ...] = ()
    stacks: tuple[str, ...] = ("current",)  # on which it fails as described; the first is its own
    world: int = 2
    ranks: tuple[int, ...] | None = None  # default: all
    module: str | None = None
    parameter: str | None = None
    step: int | None = None
    says: tuple[str, ...] = ()
    confidence: str = "established"
    outcome: str = "crashed"
    severity: str = "error"
    fixable: bool = True
    founding: bool = False
    env: dict[str, str] = field(default_factory=dict)

    @property
    def file(self):
        return f"{self.script or self.name}.py"

    @property
    def is_healthy(self):
        return not self.prints

    @property
    def forms(self):
        """Whether it is fixed, for each form that it has."""
        return (False, True) if self.fixable and not self.is_healthy else (False,)


ANY = STACKS[::-1]
DEQUE = {"cause": "renumbered-while-recording", "prints": "pop from an empty deque", "symptom": "empty-deque"}
ACTIVE = {"prints": "'active_sub_modules'", "symptom": "active-sub-modules"}
DEVICE = {"prints": "device", "symptom": "cross-device"}

# fmt: off
FOUNDING = [
    Scenario("grpo_lora_deque", **DEQUE, stacks=("2025-11",), step=1, founding=True,
             says=("deepspeed 0.18.2 to 0.19.2", "trl 0.25.1 to 1.5.0", "ds3_gather_for_generation=False")),
    Scenario("unwrap_twice_deque", **DEQUE, stacks=("2024-10",), founding=True, says=("inside the unwrap",)),
    Scenario("two_engines_deque", **DEQUE, stacks=("current", "2025-11"), founding=True, says=("destroy()",)),
    Scenario("short_window", "short-accumulation-window", **ACTIVE, stacks=("2025-02",), step=3, founding=True,
             module="model.embed_tokens", parameter="model.embed_tokens.weight",
             says=("5 batches", "1 of 2", "accelerate 1.4.0 to 1.8.0")),
    Scenario("gather_mid_window", "gather-before-release", **ACTIVE, script="short_window", fixable=False,
             args=("--mid-window", "--rows=24"), stacks=("2025-11", "2025-02"), module="model.embed_tokens",
             founding=True, says=("0.19.3",)),
    Scenario("gather_in_forward", "gather-while-active", **ACTIVE, stacks=ANY, module="head",
             parameter="head.weight", founding=True),
    Scenario("gather_int", "non-tensor-gather", "'int' object is not iterable", "gather-for-metrics", stacks=ANY,
             founding=True),
    Scenario("sampler_on_other_gpu", "misplaced-input", **DEVICE, world=1, module="embed_tokens", founding=True,
             says=("cuda:0", "cuda:1", "no engine")),
    Scenario("buffer_left_on_meta", "misplaced-state", **DEVICE, stacks=ANY, module="blocks.0",
             parameter="blocks.0.table", founding=True),
    Scenario("rotary_off_by_one", "synced-generation-without-cache", "(1034) must match", "generate-off-by-one",
             stacks=("2025-11", "2025-02", "2024-10"), ranks=(1,), founding=True, says=("1034", "checkpointing")),
    Scenario("healthy_sft", founding=True),
    Scenario("healthy_grpo", founding=True),
    Scenario("short_window_silent", "short-accumulation-window", "'engine_steps': 5", script="short_window",
             args=("--pass-engine", "--no-blame"), stacks=("2025-02",), outcome="completed", severity="warning",
             fixable=False),
    Scenario("gather_after_backward", "gather-before-release", **ACTIVE, stacks=("2024-10", "2025-02", "2025-11"),
             module="embed", step=1, world=3),
    Scenario("gather_in_backward_hook", "gather-while-active", **ACTIVE, stacks=ANY, module="blocks.1.up",
             says=("backward",)),
    Scenario("misplaced_batch", "misplaced-input", **DEVICE, stacks=ANY, step=2, confidence="likely", says=("`mask`",)),
    Scenario("attribute_left_on_meta", "misplaced-state", **DEVICE, stacks=ANY, module="embed",
             parameter="embed.table", confidence="likely"),
    Scenario("unknown_error", None, "pop from an empty deque", stacks=ANY, module="blocks.1.down", step=2),
]
# fmt: on

SCENARIOS = {scenario.name: scenario for scenario in FOUNDING}
