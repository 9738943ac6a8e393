"""Why a program did not run, in its author's terms."""

import traceback

import jax

from ssl_prob.errors import ProgramError
from ssl_prob.program.trace import Call
from ssl_prob.runtime.internals.distributions import sites_being_sampled

# A prime that no other axis is likely to have: it marks the row axis. No array of it is made.
ROWS = 104_729


def shown(text: object) -> str:
    return str(text).replace(str(ROWS), "n_rows")


def explained(error: Exception, call: Call, seen: list[str], n_columns: int) -> ProgramError:
    """`seen` are the sites that ran."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    names = sites_being_sampled(frames)
    place = f"at site '{names[-1]}'" if names else f"after site '{seen[-1]}'" if seen else "before its first site"
    if isinstance(error, jax.errors.UnexpectedTracerError) or any(f.f_code.co_name == "digest" for f in frames):
        remedy = (
            "A value was kept from inside jax.jit, jax.vmap or a loop. Sample no site under those of JAX, "
            "and compute a site's scale before NumPyro's scan."
        )
    elif isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError) or "concrete values" in str(error):
        remedy = (
            "x, y and the parameters are traced: use jax.numpy on them, index only JAX arrays with them, "
            "and take no size from their values. A keyword n_classes gets the number of classes. In place of "
            "group.max() + 1 or len(np.unique(group)), give the number of groups as a default, such as n_groups=40, "
            "or bind it with functools.partial."
        )
    elif "subsample" in str(error):
        remedy = "Here, leave subsample_size out of the plate, and pass batch_size to sp.fit."
    elif "control flow primitive" in str(error):
        remedy = "The plate over rows goes inside the step too."
    else:
        remedy = "Its plate must have the size x.shape[0], and a site over several columns needs .to_event(1)."
    if (to := call.receivers).rows and (to.rows, to.labels) != ("x", "y"):
        remedy = (
            f"Its argument {to.rows!r} gets the rows, and {to.labels!r} the labels, as in model(x, y=None). {remedy}"
        )
    cause = shown(error).strip().split("\n")[0].rstrip(".")
    shapes = {argument.name: argument.shape for argument in call.layout} or {"x": (n_columns,)}
    given = " and ".join(f"{name} of shape {shown((ROWS, *shape))}" for name, shape in shapes.items())
    return ProgramError(f"The program failed {place}, on {given}: {type(error).__name__}: {cause}. {remedy}")
