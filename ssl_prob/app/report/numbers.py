"""The answers about labels that are numbers."""

from ssl_prob.app.report.wording import (
    FEW_TESTS,
    Advice,
    amount,
    amounts,
    assumption,
    counted,
    drawn_next,
    is_bounded,
    unsaid_origin,
)


def error(advice: Advice) -> tuple[str, ...]:
    if advice["model"] is None:
        have = "Only one row is labeled" if advice["labeled"] else "No row is labeled"
        return "Cannot tell yet", f"{have}. A prediction needs at least two labels."
    found = advice["error"]
    if not is_bounded(found):
        return "Cannot tell yet", f"That takes labels of rows that were drawn at random. {drawn_next(advice)}"
    estimate, low, high = amounts(found)
    least, most = found["interval"]
    guessing = amount(found["baseline"], (most - least) / 2)
    if found["n_rows"] < FEW_TESTS:  # one figure would claim too much
        short, detail = f"Typically off by {low} to {high}{unit(advice)}", "That is a 90% range."
    else:
        short, detail = f"Typically off by {estimate}{unit(advice)}", f"Probably {low} to {high} (a 90% range)."
    short += f", against {guessing} by guessing"
    detail += (
        f" Always guessing the mean is off by {guessing}. These are root mean squared errors, measured on "
        f"{counted(found['n_rows'], 'random label')}, each hidden from the fit that predicted it. predictions.csv has "
        "a 90% interval beside each prediction."
    )
    is_poor = found["n_rows"] >= FEW_TESTS and found["estimate"] >= found["baseline"] > 0
    if is_poor:
        short += ": not good enough"
    if advice["assumes_random"]:
        short += " (if your first labels are random)"
        detail += f" {assumption(advice)}"
    return short, detail, "bad" if is_poor else ""


def mean(advice: Advice) -> tuple[str, ...]:
    if not is_bounded(advice["mean"]):
        need = "That takes labels of rows that were drawn at random, as the next ones are."
        return "Cannot tell yet", need + unsaid_origin(advice)
    estimate, low, high = amounts(advice["mean"])
    total, least, most = amounts(advice["total"])
    if not advice["unlabeled"]:
        return f"{estimate}{unit(advice)}", f"Every row is labeled. The total is {total}."
    rests = (
        f"The total of all {counted(advice['rows'])} is about {total} ({least} to {most}). Both rest on "
        f"{counted(advice['drawn'], 'random label')}, and hold even if the model is wrong.{unsaid_origin(advice)}"
    )
    if advice["drawn"] < FEW_TESTS:
        return f"{low} to {high}{unit(advice)}", f"That is a 90% range. {rests}"
    return f"About {estimate}{unit(advice)}", f"Probably {low} to {high} (a 90% range). {rests}"


def unit(advice: Advice) -> str:
    """What follows a figure."""
    return f" {advice['unit']}" if advice["unit"] else ""
