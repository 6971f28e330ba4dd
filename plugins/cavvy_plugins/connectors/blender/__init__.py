"""RLHF-Blender episode files, in and out."""
