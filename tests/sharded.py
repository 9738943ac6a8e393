"""One process of the distributed test: python sharded.py ADDRESS INDEX OUT."""

import sys

import jax
import numpy as np
import programs
from scipy.sparse import csr_array

import ssl_prob as sp

ROWS = 502
X, _, Y = programs.blobs(n=ROWS)
MODEL = sp.models.gaussian("diag")


def answers():
    words, _, topics = programs.counts(n=ROWS)
    fit, sparse = sp.fit(MODEL, X, Y), sp.fit(sp.models.multinomial(), csr_array(words), topics)
    value, batch = sp.value(fit, X, Y), sp.select(fit, X, Y, 5)
    return {
        "history": fit.history,
        "probabilities": fit.predict_proba(X),
        "sparse": sparse.params["probs"],
        "value": [value.equivalent_labels, value.gain],
        "batch": batch.indices,
    }


if __name__ == "__main__":
    address, index, out = sys.argv[1:]
    jax.distributed.initialize(
        address, 2, int(index), cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    with sp.computing(jax.make_mesh((4,), ("rows",))):
        found, blocks = answers(), sp.fit(MODEL, X, Y)._pool(X).blocks
    with sp.computing(jax.local_devices()):
        found["local"] = sp.fit(MODEL, X, Y).history
    assert [block.device for block in blocks] == jax.local_devices()
    np.savez(out, rows=sum(block.part.stop - block.part.start for block in blocks), **found)
