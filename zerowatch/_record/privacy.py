"""Keeps credentials out of the only free text that is recorded: messages and configs."""

from __future__ import annotations

import os
import re
from typing import Any

REMOVED = "[removed]"
_SHORTEST_SECRET, _LONGEST_MESSAGE = 4, 20_000
_SECRET_NAME = re.compile(r"token|secret|passw|credential|api_?key|auth|_key$", re.IGNORECASE)
_SECRET_VARIABLE = re.compile(
    r"(TOKEN|SECRETS?|PASSWORD|PASSWD|CREDENTIALS?|APIKEY)(_|$)|(^|_)(KEY|PASS|AUTH|PAT)(_ID)?$", re.IGNORECASE
)
_SECRET_TEXT = re.compile(
    r"\b(?:hf_(?=[A-Za-z0-9]{16})|sk-|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|wandb_v1_|AKIA|ASIA|AIza)[\w-]{16,}"
    r"|\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+|(?<=://)[^/\s:@]+:[^/\s@]+(?=@)|(?<=Bearer )[\w.~+/=-]{8,}"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*"
)
_SECRET_ASSIGNMENT = re.compile(
    r"((?:\b(?:access_|auth_|hf_|hub_)?token|api[_-]?key|[?&]key|password|secret|signature)"
    r"(?:=['\"]?|['\"]: ['\"]))[^\s&'\"]{8,}",
    re.IGNORECASE,
)
_PLAIN_CONFIG_TEXT = re.compile(r"auto|none|cpu|nvme|(torch\.)?(bf|fp|b?float)\d+|[\d.eE+-]{1,12}|true|false", re.I)


def _secrets_in_environment() -> list[str]:
    values = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    return [value for value in values if len(value) >= _SHORTEST_SECRET and value.lower() not in ("true", "false")]


def looks_secret(text: str) -> bool:
    return bool(_SECRET_TEXT.search(text))


def without_credentials(message: str) -> str:
    """The whole message otherwise, unless it is enormous: then its two ends."""
    half = _LONGEST_MESSAGE // 2
    if len(message) > 4 * _LONGEST_MESSAGE:  # first only roughly, so that no secret is cut in two and missed
        message = message[: 4 * half] + message[-4 * half :]
    for secret in sorted(_secrets_in_environment(), key=len, reverse=True):
        if len(secret) >= 8:
            message = message.replace(secret, REMOVED)
        else:
            message = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", REMOVED, message)
    message = _SECRET_ASSIGNMENT.sub(rf"\1{REMOVED}", _SECRET_TEXT.sub(REMOVED, message))
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]} [...] {message[-half:]}"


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
