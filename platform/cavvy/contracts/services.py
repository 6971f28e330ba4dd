"""What the platform does for plugins: names, and users' files and code. It loads quickly."""

from cavvy.errors import suggest as suggest
from cavvy.files import new_path as new_path
from cavvy.inputs import (
    Archive as Archive,
    Document as Document,
    folded as folded,
    memory_limit as memory_limit,
    read_text as read_text,
    read_value as read_value,
    read_yaml as read_yaml,
    require_memory as require_memory,
    spelled as spelled,
    user_path as user_path,
    with_keys_spelled as with_keys_spelled,
)
from cavvy.registry.objects import (
    Imports as Imports,
    load_module as load_module,
    load_object as load_object,
)
