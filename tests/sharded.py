"""One process of the distributed test: python sharded.py ADDRESS INDEX OUT."""

import sys
from unittest import mock

import jax
import numpy as np
from scipy.sparse import csr_array

import ssl_prob as sp
from ssl_prob.runtime import processes
from ssl_prob.selection import spaces, task
from tests import programs

ROWS = 1002
X, TRUTH, Y = programs.blobs(n=ROWS)
X[-300:] = X[:300]  # equal scores in different processes
MODEL = sp.models.gaussian("diag")


@mock.patch.object(spaces, "PRIMAL_DIRECTIONS", 0)  # so that these few rows need a shortlist
@mock.patch.object(task, "TABLE", 900)
def answers():
    words, _, topics = programs.counts(n=ROWS)
    fit, sparse = sp.fit(MODEL, X, Y), sp.fit(sp.models.multinomial(), csr_array(words), topics)
    swapped = fit.params | {"mean": np.roll(fit.params["mean"], 1, axis=0)}
    value, batch = sp.value(fit, X, Y), sp.select(fit, X, Y, 5, random_share=0.2)
    margin = sp.select(fit, X, Y, 9, strategy="margin", random_share=0.2)
    assert "shortlist" in str(batch)
    return {
        "history": fit.history,
        "probabilities": fit.predict_proba(X),
        "sparse": sparse.history,
        "shares": sp.fit(MODEL, X, Y, class_shares=[0.5, 0.3, 0.2], max_steps=5, tol=0).history,
        "unswapped": sp.fit(MODEL, X, Y, start=swapped).params["mean"],
        "value": [value.equivalent_labels, value.gain],
        "batch": [batch.indices, batch.gains],
        "margin": [margin.indices, margin.gains],
    }


if __name__ == "__main__":
    address, index, out = sys.argv[1:]
    jax.distributed.initialize(
        address, 2, int(index), cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    crossing = mock.patch.object(processes, "_gathered", wraps=processes._gathered).start()
    with sp.computing(jax.make_mesh((4,), ("rows",))):
        found, fit = answers(), sp.fit(MODEL, X, Y)
        blocks = fit.pool(X).own.blocks
        fit.predict(X[: 200 * (1 + int(index))])  # nothing crosses, so the processes may differ here
    with sp.computing(jax.local_devices()):
        found["local"] = sp.fit(MODEL, X, Y).history
    assert [block.device for block in blocks] == jax.local_devices()
    largest = max(call.args[0].size for call in crossing.call_args_list)
    np.savez(out, rows=sum(block.part.stop - block.part.start for block in blocks), largest=largest, **found)
