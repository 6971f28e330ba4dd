"""What people write and other tools save, read within limits. None of it imports torch."""

from cavvy.inputs.archives import Archive
from cavvy.inputs.documents import Document, read_value, read_yaml
from cavvy.inputs.memory import memory_limit, require_memory
from cavvy.inputs.names import folded, spelled, with_keys_spelled
from cavvy.inputs.text import read_text, user_path

__all__ = [
    "Archive",
    "Document",
    "folded",
    "memory_limit",
    "read_text",
    "read_value",
    "read_yaml",
    "require_memory",
    "spelled",
    "user_path",
    "with_keys_spelled",
]
