"""Every generated program is either equal to brute force or refused by name. generated.py runs many more."""

import pytest

from tests.generated import outcome


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_a_generated_program_is_equal_to_brute_force_or_refused(seed):
    assert outcome(seed) in ("equal", "refused")
