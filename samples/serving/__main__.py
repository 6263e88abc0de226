"""Serves embeddings on this machine. Usage: python -m samples.serving FOLDER [PORT]"""

import contextlib
import functools
import os
import signal
import sys

import symtrace
from samples.serving.local_ray import local_ray

if len(sys.argv) not in (2, 3):
    sys.exit(__doc__)
load = functools.partial(symtrace.pretrained, os.path.abspath(sys.argv[1]), threads=1)
load()  # a wrong folder is found here, and not in every replica
cpus = len(os.sched_getaffinity(0))
with local_ray(cpus), contextlib.suppress(KeyboardInterrupt):
    from samples.serving.embeddings import start

    start(load, int(sys.argv[2]) if sys.argv[2:] else 8000, replicas=cpus)
    while True:
        signal.pause()
