"""Updates on the CPU: traced for one member, compiled by torch's Inductor, and kept on disk."""
