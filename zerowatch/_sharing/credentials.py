"""Keeps credentials out of the only free text that is recorded: messages and configs."""

from __future__ import annotations

import functools
import os
import re
from typing import Any

REMOVED = "[removed]"
_SHORTEST_SECRET = 4
_LONGEST_MESSAGE = 20_000
_SECRET_NAME = re.compile(r"token|secret|passw|credential|api_?key|auth|_key$", re.IGNORECASE)
_SECRET_VARIABLE = re.compile(
    r"(TOKEN|SECRETS?|PASSWORD|PASSWD|CREDENTIALS?|APIKEY)(_|$)|(^|_)(KEY|PASS|AUTH|PAT)(_ID)?$", re.IGNORECASE
)
# These run inside the job, on any text, so each takes linear time: a repeat is bounded, or cannot be entered twice.
_SECRET_TEXT = re.compile(
    r"\b(?:hf_(?=[A-Za-z0-9]{16})|sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|wandb_v1_|pypi-AgE"
    r"|AKIA|ASIA|AIza|ya29\.)[\w-]{16,}"
    r"|(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+|(?<=Bearer )[\w.~+/=-]{8,}"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?:(?!-----END)[\s\S])*"
    # A URL's user and password, as far as the last @; or a token in the place of both.
    r"|(?<=://)[^/\s:'\"]*:(?!\d{1,5}/)(?:(?!://)[^\s'\"])+(?=@)|(?<=://)[\w.%-]{20,}(?=@)"
    # The paths of webhooks, which `requests` quotes without their host.
    r"|(?<=/services/)T[A-Z0-9]+/B[A-Z0-9]+/\w+|(?<=/api/webhooks/)\d+/[\w-]+|(?<=/bot)\d+:[\w-]{16,}"
)
_URL = re.compile(r"(https?://[^/\s'\"]*/)[^\s'\"]+")
_WEBHOOK = re.compile(r"[/.](?:web)?hook(?:s|b2)?/|[/.](?:web)?hooks?\.\w+\.", re.IGNORECASE)

_SECRET_WORD = (
    r"pass(?:word|wd|phrase)|[_-]pass|pwd|secret|credentials?"
    r"|(?:api|access|account|secret|private|subscription|license|encryption|signing|wandb)[_-]?key"
    r"|(?:hf|hub|api|access|auth|bearer|bot|id|github|gitlab|private|refresh|sas|security|session)[_-]?token"
)
_ASSIGNED = r"\\?['\"]?(?: ?=|:) {0,3}"
_NEXT_ARGUMENT = r"(?:[= ] {0,3}|['\"], ?(?=['\"]))"  # in a command line, or in the list that subprocess prints
_VALUE = (
    r"(?:(?P<quote>\\?['\"])(?P<quoted>(?:\\\\|(?!(?P=quote))\\?[^\n])*)"
    r"|(?P<bare>\S*[^\s'\"`,.)\]}]))"
)
# Each pattern, with the length from which its value counts: the later names are ordinary words of errors too.
# They are compiled at the first error, which most ranks never have.
_NAMED_SECRETS = (
    (rf"(?:authorization|cookie){_ASSIGNED}\\?['\"]?(?P<bare>[^\n'\"]+)", 1),
    (rf"(?:{_SECRET_WORD}){_ASSIGNED}{_VALUE}", 1),
    (rf"(?<![\w-])--(?:[\w.-]{{0,40}}?(?:{_SECRET_WORD})|token|pass|auth|key){_NEXT_ARGUMENT}(?!--){_VALUE}", 1),
    (rf"(?<![\w-])(?:-u|--user){_NEXT_ARGUMENT}['\"]?[\w.@-]{{1,64}}:(?P<bare>[^\s'\"]+)", 1),
    (rf"(?:sshpass|login)\b[^\n]{{0,80}}?[ '\"]-p{_NEXT_ARGUMENT}{_VALUE}", 1),
    (rf"\blogin{_NEXT_ARGUMENT}['\"]?(?P<bare>[0-9a-f]{{40}})", 1),
    (r"(?:\bsig|[?&](?:key|code|auth)|signature)=(?P<bare>[^\s&;'\"(]+)", 8),
    (rf"token{_ASSIGNED}{_VALUE}", 8),
    (rf"[\w-]token{_NEXT_ARGUMENT}(?!--)(?=['\"]?[\w-]{{0,40}}\d){_VALUE}", 12),
)
_NO_SECRET = re.compile(r"None|True|False|<[\w|/]{1,40}>|\[removed\]?")  # the fourth is a tokenizer's, or a placeholder
_PLAIN_CONFIG_TEXT = re.compile(
    r"auto|none|cpu|nvme|(torch\.)?(bf|fp|b?float)\d+|-?\d{1,12}(\.\d{0,12})?(e[+-]?\d{1,3})?|true|false", re.IGNORECASE
)


def _secrets_in_environment() -> list[str]:
    values = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    return [value for value in values if len(value) >= _SHORTEST_SECRET and value.lower() not in ("true", "false")]


def looks_secret(text: str) -> bool:
    return bool(_SECRET_TEXT.search(text))


def _without_value(match: re.Match[str], shortest: int) -> str:
    group = "bare" if match["bare"] else "quoted"
    if len(match[group]) < shortest or _NO_SECRET.fullmatch(match[group]):
        return match[0]
    return match[0].removesuffix(match[group]) + REMOVED


def _without_webhook(url: re.Match[str]) -> str:
    return url[1] + REMOVED if _WEBHOOK.search(url[0]) else url[0]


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
    message = _URL.sub(_without_webhook, _SECRET_TEXT.sub(REMOVED, message))
    for pattern, shortest in _NAMED_SECRETS:
        message = re.sub(pattern, functools.partial(_without_value, shortest=shortest), message, flags=re.IGNORECASE)
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]} [...] {message[-half:]}"


def _scrub_name(name: str) -> str:
    return name if name.isidentifier() and not looks_secret(name) else without_credentials(name)


def scrub_config(value: Any, key: str = "", depth: int = 0) -> Any:
    """Keys, numbers and switches stay. Of the strings, only those known to be harmless do."""
    if isinstance(value, dict) and depth < 6:
        items = [(str(name), item) for name, item in list(value.items())[:200]]
        return {_scrub_name(name): scrub_config(item, name, depth + 1) for name, item in items}
    if value is None or isinstance(value, bool):
        return value
    if _SECRET_NAME.search(key):
        return REMOVED
    if isinstance(value, list | tuple) and depth < 6:
        return [scrub_config(item, key, depth + 1) for item in value[:20]]
    if isinstance(value, str) and key == "type":
        return _scrub_name(value)
    is_plain = isinstance(value, str) and _PLAIN_CONFIG_TEXT.fullmatch(value)
    return value if is_plain or isinstance(value, int | float) else REMOVED
