"""A tracker's words without keys or passwords. Libraries and servers repeat what they are given."""

import os
import re
from urllib.parse import unquote

_SECRET_NAME = re.compile(r"KEY|TOKEN|PASSW|SECRET|AUTH_STRING", re.IGNORECASE)
_SHORTEST_SECRET = 4
"""Shorter values are switches, such as 1, which would mask parts of every message."""
_IN_URL = re.compile(r"(?<=://)\S*(?=@)")
_IN_HEADER = re.compile(r"\b(Basic|Bearer) [\w+/=.~-]{8,}")


def redacted(text: str) -> str:
    """As one line."""
    secrets = {value for name, value in os.environ.items() if _SECRET_NAME.search(name)}
    for value in os.environ.values():
        for login in _IN_URL.findall(value):
            password = login.partition(":")[2] or login
            secrets |= {password, unquote(password)}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return " ".join(_IN_HEADER.sub(r"\1 ***", _IN_URL.sub("***", text)).split())
