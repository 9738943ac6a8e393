"""A number as a label."""

import numpy as np
import pytest

from ssl_prob.features.cells import Names
from ssl_prob.labels.number_cells import NumberStyle, is_far, read, rounded, written
from ssl_prob.labels.types import CLASS, NumberType


@pytest.mark.parametrize(
    ("cell", "style", "value"),
    [
        (" 12.5 ", NumberStyle(), 12.5),
        ("12,5", NumberStyle(), 12.5),
        ("1.234", NumberStyle(), 1.234),
        ("1.234", NumberStyle(","), 1234),
        ("1,234", NumberStyle("."), 1234),
        ("1,234.5", NumberStyle(), 1234.5),
        ("$1,200.00", NumberStyle(), 1200),
        ("(3.5)", NumberStyle(), -3.5),
        ("−2e3", NumberStyle(), -2000),
        ("7 KG", NumberStyle(".", "kg"), 7),
        ("7", NumberStyle(".", "kg"), 7),
    ],
)
def test_a_typed_number_is_read_as_cells_are(cell, style, value):
    assert read(cell, style) == value


@pytest.mark.parametrize(
    ("cell", "style", "cause"),
    [
        ("1,234", NumberStyle(), "may mean 1234 or 1.234"),
        ("12k", NumberStyle(), "in full"),
        ("5%", NumberStyle(), "unit"),
        ("7 g", NumberStyle(".", "kg"), "in 'kg'"),
        ("€7", NumberStyle(".", "$"), "unit"),
        *((cell, NumberStyle(), "not a number") for cell in ("", "many", "true", "nan", "inf", "1e999", "3-5")),
    ],
)
def test_a_cell_with_no_one_meaning_is_refused(cell, style, cause):
    with pytest.raises(ValueError, match=cause):
        read(cell, style)
    assert NumberType(style).parsed(cell, [], Names([])) is None


@pytest.mark.parametrize("mark", ["", ".", ","])
def test_what_is_written_is_read_back(mark):
    rng = np.random.default_rng(0)
    values = rng.normal(size=300) * 10.0 ** rng.integers(-20, 20, 300)
    for value in [*values.tolist(), *values.round(3).tolist(), 1.234, 1234.0, 0.0]:
        assert read(written(value, NumberStyle(mark)), NumberStyle(mark)) == value
    assert NumberType().spelled({CLASS: 3.0}, []) == "3"


def test_a_slip_is_far_and_an_ordinary_label_is_not():
    prices = [180.0, 220, 250, 310, 400, 650]
    assert [is_far(value, prices) for value in (2500, 2.5, -250, 900, 100)] == [True, True, True, False, False]
    assert not is_far(2500, prices[:3]) and not is_far(1, [0.0] * 9)
    normal = np.random.default_rng(0).normal(size=500).tolist()
    assert not any(is_far(normal[n], normal[:n]) for n in range(10, 500))


def test_predictions_keep_the_digits_in_which_they_differ():
    assert rounded(np.array([123456.789, 234567.891])).tolist() == [123460, 234570]
    assert rounded(np.array([1000.00123456, 1000.00234567])).tolist() == [1000.0012346, 1000.0023457]
