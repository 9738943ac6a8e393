"""The structure of a program, together with that of its trees and its guide."""

import contextlib
from dataclasses import replace

from ssl_prob.program.matching import refuse_autoguide, with_bound
from ssl_prob.program.seeding import declared
from ssl_prob.program.structure import Structure, structure_of
from ssl_prob.program.trace import Call
from ssl_prob.program.trees import NO_TREES, Undeclared
from ssl_prob.runtime.internals.jaxprs import digest


def survey(call: Call, n_columns: int) -> Structure:
    """Only a program that needs a seeded run gets one."""
    if call.trees is NO_TREES:
        if call.guide is None:
            with contextlib.suppress(Undeclared):
                return structure_of(call, n_columns)
        refuse_autoguide(call, n_columns)
        call = declared(call, n_columns)
    found = structure_of(call, n_columns)
    found = replace(found, fingerprint=digest(call.trees and call.trees.digest) + found.fingerprint)
    return found if call.guide is None else with_bound(found)
