"""`symtrace serve`. Only `command`, `deployment` and `local_ray` know of Ray."""
