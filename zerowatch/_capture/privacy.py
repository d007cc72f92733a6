"""Keeps secrets, prompts and tensor values out of the only free text that is recorded: messages and configs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import Any

from zerowatch._capture.identity import ALLOWED_VARIABLES

REMOVED = "[removed]"
_SHORTEST_SECRET, _SHORTEST_PASSWORD, _LONGEST_MESSAGE = 8, 4, 3000
_SECRET_NAME = re.compile(r"token|secret|passw|credential|api_?key|auth|_key$", re.IGNORECASE)
_PASSWORD_NAME = re.compile(r"passw|secret", re.IGNORECASE)
_SECRET_TEXT = re.compile(
    r"\b(?:hf_|sk-|ghp_|AKIA)[A-Za-z0-9_-]{16,}|(?<=://)[^/\s:@]+:[^/\s@]+(?=@)|(?<=Bearer )\S+"
    r"|(?:(?<=token=)|(?<=key=)|(?<=password=)|(?<=secret=))[^\s&'\"]{8,}"
)
_TENSOR_VALUES = re.compile(r"\b(tensor|array)\([\[\]\d\s.,eE+-]*\d(?:[\[\]\d\s.,eE+-]|nan|inf)*")
_PLAIN_CONFIG_TEXT = re.compile(r"auto|none|cpu|nvme|(torch\.)?(bf|fp|b?float)\d+|[\d.eE+-]{1,12}|true|false", re.I)


def scrub_message(message: str, private_texts: Iterable[str] = ()) -> str:
    message = message[: 4 * _LONGEST_MESSAGE]
    from_environment = (
        value
        for name, value in os.environ.items()
        if name not in ALLOWED_VARIABLES and (_SECRET_NAME.search(name) or not value.startswith("/"))
    )
    for text in sorted({*from_environment, *private_texts}, key=len, reverse=True):
        if len(text) >= _SHORTEST_SECRET:
            message = message.replace(text, REMOVED).replace(repr(text)[1:-1], REMOVED)
    for name, value in os.environ.items():
        if _PASSWORD_NAME.search(name) and len(value) >= _SHORTEST_PASSWORD:
            message = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", REMOVED, message)
    message = _TENSOR_VALUES.sub(rf"\1({REMOVED}", _SECRET_TEXT.sub(REMOVED, message))
    return message[:_LONGEST_MESSAGE]


def scrub_config(value: Any, key: str = "", depth: int = 0) -> Any:
    """Keys, numbers and switches stay. Of the strings, only those known to be harmless do."""
    if isinstance(value, dict) and depth < 6:
        return {str(name): scrub_config(item, str(name), depth + 1) for name, item in list(value.items())[:200]}
    if value is None or isinstance(value, bool):
        return value
    if _SECRET_NAME.search(key):
        return REMOVED
    if isinstance(value, list | tuple) and depth < 6:
        return [scrub_config(item, key, depth + 1) for item in value[:20]]
    is_plain = isinstance(value, str) and (key == "type" or _PLAIN_CONFIG_TEXT.fullmatch(value))
    return value if is_plain or isinstance(value, int | float) else REMOVED
