"""Shard the rows over every device of several hosts.

Start the same command on each host, with its own index. Each needs the same two .npy files, usually on shared
storage; NaN in the labels means unlabeled:

    python examples/multi_host.py x.npy y.npy --coordinator FIRST_HOST:1234 --processes 4 --index 0

With no arguments it makes up some rows and uses this machine's devices.
"""

import argparse

import jax
import numpy as np

import ssl_prob as sp

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("files", nargs="*")
parser.add_argument("--coordinator")
parser.add_argument("--processes", type=int)
parser.add_argument("--index", type=int)
given = parser.parse_args()

if given.coordinator:  # before anything else touches JAX
    jax.distributed.initialize(
        given.coordinator, given.processes, given.index, coordinator_bind_address=given.coordinator
    )

if given.files:
    X, y = np.load(given.files[0], mmap_mode="r"), np.load(given.files[1])
else:
    truth = np.arange(2000) % 3
    X = 3 * np.eye(3)[truth] + np.random.default_rng(0).normal(size=(2000, 3))
    y = np.where(np.arange(2000) < 18, truth, np.nan)

with sp.computing(jax.devices()):
    fit = sp.fit(sp.models.gaussian("diag"), X, y)
    batch = sp.select(fit, X, y, 10)

if jax.process_index() == 0:  # every process has the same answers
    print(fit, batch, sep="\n")
