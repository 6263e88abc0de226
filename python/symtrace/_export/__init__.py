"""`symtrace export`: from a model's name to a folder that `symtrace.pretrained` opens."""
