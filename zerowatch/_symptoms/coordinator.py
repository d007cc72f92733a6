"""Errors from ZeRO-3's parameter coordinator and its hooks."""

from zerowatch._symptoms.symptom import Lead, Sign, Symptom

_OTHER_SUMMARIES = "inflight params|tracing error|fetch queue|in registry"  # errors that print the same dict

SYMPTOMS = (
    Symptom(
        "empty-deque",
        "IndexError: pop from an empty deque",
        "ZeRO-3 could not close the trace that it was recording",
        "The coordinator records the order of modules in order to prefetch. The modules in that trace no longer "
        "match the ids that they were recorded under.",
        (
            Sign(
                "pop from an empty deque",
                near="record_parameters|construct_parameter_trace|step_id_module_fetched_for",
                elsewhere="trl/|partitioned_param_coordinator|(grpo|ppo|rloo)_trainer",
            ),
        ),
        (
            Lead(
                "TRL registered the hooks again after generating, while a trace was half recorded",
                "set ds3_gather_for_generation=False",
                "renumbered-while-recording",
                hint="trl/|(grpo|ppo|rloo|dpo)_trainer|accelerate/utils/deepspeed",
                fixed_in={"deepspeed": "0.19.2", "trl": "1.5.0"},
            ),
            Lead(
                "two engines were built on the same modules",
                "use one engine, or destroy() the first",
                "renumbered-while-recording",
            ),
            Lead(
                "the kernels package gave attention a child module that is never called",
                "upgrade transformers, or uninstall kernels",
                hint="clue:installed-kernels",
            ),
        ),
        ("entering the generation context only once: one exit after a forward pass is enough",),
    ),
    Symptom(
        "active-sub-modules",
        "AssertionError: {'id': 0, 'status': 'AVAILABLE', ..., 'active_sub_modules': {372}}",
        "a weight could not be freed, because a module still counts as using it",
        "GatheredParameters frees its weights on exit, and a module had not released one of them. From DeepSpeed "
        "0.18.5 the text is `Cannot free a ZeRO-3 parameter while it is still active in submodules`.",
        (
            Sign("Cannot free a ZeRO-3 parameter while it is still active"),
            Sign(r"AssertionError: \{'id':[^{}]{1,200}'status': 'AVAILABLE'[^{}]{0,400}'active_sub_modules': \{\d"),
            Sign("'status': 'AVAILABLE', 'numel'", near="in free_param", unless=_OTHER_SUMMARIES),
            Sign(r"assert not param\.ds_active_sub_modules", printed=True),
        ),
        (
            Lead(
                "the epoch ended on a short accumulation window, and the weights were gathered before DeepSpeed "
                "took that step",
                "make the batches per epoch a multiple of gradient_accumulation_steps",
                "short-accumulation-window",
                hint="clue:epoch-boundary",
                against="clue:mid-epoch|_call_impl",
                fixed_in={"accelerate": "1.8.0"},
            ),
            Lead(
                "weights were gathered between a backward pass and its optimizer step",
                "gather only after the optimizer has stepped",
                "gather-before-release",
                hint="on_substep_end",
                against="_call_impl",
                fixed_in={"deepspeed": "0.19.3"},
            ),
            Lead(
                "the gather ran inside a forward pass or a hook that was using the weight",
                "drop that gather: the weight is already whole there",
                "gather-while-active",
                hint="_call_impl",
            ),
            Lead(
                "an earlier exception, caught and skipped, left a forward pass unfinished",
                "call engine.empty_partition_cache() after catching it",
                "forward-interrupted",
            ),
        ),
        (
            "clearing ds_active_sub_modules, which only hides the fault",
            "making the dataset divide by the number of GPUs",
        ),
    ),
    Symptom(
        "already-in-registry",
        "RuntimeError: {'id': 1, 'status': 'INFLIGHT', ...} already in registry",
        "a weight was fetched while an earlier fetch of it was still registered",
        "The coordinator began to gather a weight that its registry of gathers in flight already held.",
        (Sign(r"\} already in registry"),),
        (
            Lead(
                "no cause is confirmed; the reports come from DeepSpeed-Chat on releases of 2023",
                "upgrade DeepSpeed, and set stage3_prefetch_bucket_size to 0 to see whether prefetch is involved",
            ),
        ),
    ),
    Symptom(
        "param-status",
        "AssertionError: {'id': 419, 'status': 'INFLIGHT', ...} in fetch_sub_module",
        "a module's weight was not whole after it had been fetched",
        "After fetching, the coordinator found the weight still NOT_AVAILABLE or INFLIGHT.",
        (
            Sign(r"AssertionError: \{'id':[^{}]{1,200}'status': '(NOT_AVAILABLE|INFLIGHT)'"),
            Sign(r"assert param\.ds_status == ZeroParamStatus\.AVAILABLE, param\.ds_summary", printed=True),
        ),
        (
            Lead(
                "the model is a deep copy of a partitioned one, or has a weight with no elements",
                "load the second model with from_pretrained instead of copying it",
                "copy-of-partitioned",
                hint="'ds_numel': 0,",
                against="INFLIGHT",
            ),
            Lead(
                "a prefetch was left in flight across a switch between training and evaluation",
                "set stage3_prefetch_bucket_size to 0",
                hint="INFLIGHT",
                fixed_in={"deepspeed": "0.15.4"},
            ),
        ),
        ("turning off overlap_comm or pin_memory", "removing the assertion"),
    ),
    Symptom(
        "tracing-error",
        "RuntimeError: tracing error at step 603",
        "the weights asked for were not the next ones in the prefetch queue",
        "This pass needed other weights than the recorded trace said that it would.",
        (Sign(r"tracing error at step \d"), Sign(r"parameters in the parameter fetch queue to be \(\{")),
        (
            Lead(
                "batches run different modules, as with mixed text and image data",
                "run every tower in every pass, on a dummy input where the batch has none",
                "module-divergence",
                hint="visual|vision",
            ),
            Lead("a tracing bug in DeepSpeed 0.6.1", "upgrade DeepSpeed", fixed_in={"deepspeed": "0.6.2"}),
        ),
        ("looking into loss overflow",),
    ),
    Symptom(
        "inflight-params",
        "RuntimeError: still have inflight params",
        "a pass ended with prefetched weights that nothing had used",
        "The coordinator prefetched weights for a module, and that module did not run.",
        (Sign("still have inflight params"),),
        (
            Lead(
                "a branch that depends on the data skipped a prefetched module",
                "set stage3_prefetch_bucket_size to 0",
                hint="reset_step",
                fixed_in={"deepspeed": "0.15.3"},
            ),
            Lead("training and evaluation shared one registry", "upgrade DeepSpeed", fixed_in={"deepspeed": "0.10.0"}),
        ),
        ("trying versions at random",),
    ),
    Symptom(
        "hook-version-skew",
        "AttributeError: 'DeepSpeedZeRoOffload' object has no attribute '_register_hooks_recursively'",
        "a library reached into DeepSpeed's hooks, and expected another version",
        "The installed libraries disagree about DeepSpeed's private hook machinery.",
        (
            Sign("'DeepSpeedZeRoOffload' object has no attribute '_register_"),
            Sign("has no attribute 'ds_grads_remaining'"),
            Sign(
                "'NoneType' object has no attribute 'next_functions'",
                near="deepspeed/|count_used_parameters|_get_grad_fn_or_grad_acc",
                elsewhere="deepspeed",
            ),
        ),
        (
            Lead(
                "DeepSpeed 0.16.4 renamed a method that TRL calls",
                "upgrade TRL to 0.16.0 or later, or use DeepSpeed 0.15.4",
                hint="_register_hooks_recursively",
                against="ds_grads_remaining|next_functions",
            ),
            Lead(
                "a wrapper that delegates attributes, such as PEFT's modules_to_save, confused the hooks",
                "upgrade DeepSpeed",
                hint="ds_grads_remaining",
                against="_register_hooks|next_functions",
            ),
            Lead(
                "DeepSpeed 0.18 on torch 2.3 or 2.4",
                "upgrade DeepSpeed or torch",
                hint="next_functions",
                against="_register_hooks|ds_grads_remaining",
            ),
        ),
        ("deleting the line that registers the hooks again, which leaves the model without them",),
    ),
    Symptom(
        "in-forward-attribute",
        "AttributeError: 'dict' object has no attribute '_in_forward'",
        "the engine met a module that it never set up",
        "From torch 2.5 a module's parameters are a plain dict, which DeepSpeed replaces only when the "
        "engine is built.",
        (Sign("object has no attribute '_in_forward'"),),
        (
            Lead(
                "a module was attached after deepspeed.initialize",
                "attach every module before the engine is built",
                "model-changed-after-init",
                hint="_in_forward",
            ),
        ),
        ("upgrading DeepSpeed alone: the crash goes, and the late module is still never trained",),
    ),
    Symptom(
        "trace-cache-invalidated",
        "Invalidate trace cache @ step 1: expected module 25, but got module 323",
        "the order of modules changed, so ZeRO-3 dropped its prefetch trace",
        "This message is harmless while steps keep advancing. As the last line before a hang, it "
        "suggests that the ranks ran different modules.",
        (Sign(r"Invalidate trace cache @ step \d", printed=True),),
        (
            Lead(
                "the job switched between training and evaluation, or the data chose other modules",
                "none is needed while steps go on; if the job hangs here, record it",
                "trace-thrash",
            ),
            Lead(
                "TRL registered the hooks again after generating, as it does in every step",
                "none is needed",
                hint="cache has only 0 modules",
            ),
        ),
        ("setting the prefetch, live-parameter and reuse limits to 0", "blaming it for a loss of 0"),
    ),
)
