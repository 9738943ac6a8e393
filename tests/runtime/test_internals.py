"""One check for each thing in JAX, NumPyro and scikit-learn that the package relies on and they do not promise to keep.

After an upgrade, run this file first. A failure names the thing and the file in ssl_prob/runtime/internals/ to mend.
Each check imports that file itself, so that a failed import is reported in the same way.
"""

import importlib
import re
import traceback
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from scipy.sparse import csr_array
from sklearn.ensemble import HistGradientBoostingClassifier

PACKAGE = Path(__file__).parents[2] / "ssl_prob"
INTERNALS = PACKAGE / "runtime" / "internals"
X = np.array([[1.0, 0.0], [0.0, 2.0], [4.0, 0.0], [0.0, 0.0], [3.0, 5.0]])
SHAPE = jax.ShapeDtypeStruct(X.shape, float)
CHECKS = []


def relies_on(file, thing):
    return lambda check: CHECKS.append(pytest.param(file, thing, check, id=f"{file}-{check.__name__}"))


def run_check(file, thing, check):
    try:
        with jax.enable_x64(True):
            check(importlib.import_module(f"ssl_prob.runtime.internals.{file}"))
    except Exception as error:
        raise AssertionError(
            f"JAX {jax.__version__}, NumPyro {numpyro.__version__} or scikit-learn has changed {thing}. "
            f"Mend ssl_prob/runtime/internals/{file}.py."
        ) from error


@relies_on("settings", "the `value` of jax.default_device and jax.enable_x64")
def current_values(settings):
    with jax.default_device(device := jax.devices()[0]), jax.enable_x64(False):
        assert settings.default_device() is device and settings.x64_enabled() is False
    assert settings.x64_enabled() is True


@relies_on("settings", "jax._src.config.trace_context")
def settings_of_a_trace(settings):
    usual = settings.tracing_settings()
    for other in (jax.enable_x64(False), jax.default_matmul_precision("highest"), jax.default_device(jax.devices()[0])):
        with other:
            assert settings.tracing_settings() != usual
    assert {settings.tracing_settings()} == {usual}


@relies_on("constants", "how a jaxpr holds its literals and captured arrays, or the parameters of scan, while and cond")
def constants_within_calls_and_loops(constants):
    def with_scale(scale):
        array, key = scale * np.arange(2.0), jax.random.key(int(10 * scale))

        def step(total, row):
            return scale * total + row, (total @ array, row)

        def grow(start):
            return jax.lax.while_loop(lambda a: a[0] < 7 * scale, lambda a: a + scale, start + array)

        def function(x):
            total, stacked = jax.lax.scan(step, x[0], x, reverse=True)
            grown = grow(x[0, 1]), jax.vmap(grow)(x[:, 0])
            chosen = jax.lax.cond(scale > x[0, 0], lambda: scale * total, lambda: array - total)
            return stacked, grown, chosen, jax.jit(lambda a: a * array + scale)(total), jax.random.normal(key), scale

        return function

    first, second = (constants.traced(with_scale(scale), (X,)) for scale in (0.5, 3.0))
    assert first.steps.digest == second.steps.digest
    for scale, own in ((0.5, first), (3.0, second)):
        found = own.results.unflatten(jax.jit(first.steps)(own.constants, X))
        jax.tree.map(np.testing.assert_allclose, found, with_scale(scale)(jnp.asarray(X)))


@relies_on("executables", "jax.core.Tracer")
def tracers(executables):
    seen = []
    jax.eval_shape(lambda x: seen.append(executables.any_traced([1, x])), X)
    assert seen == [True] and not executables.any_traced([X, jnp.asarray(X)])


@relies_on("executables", "jax.experimental.serialize_executable, or a device's client")
def stored_code(executables):
    # A constant of its own keeps it out of JAX's cache, whose code cannot be stored again.
    shift, device = np.random.default_rng().random(), jax.devices()[0]
    content = executables.dump(jax.jit(lambda x: {"sum": x.sum() + shift}).lower(X).compile(), "note")
    loaded, beside = executables.load(content, device)
    assert loaded(X)["sum"] == pytest.approx(X.sum() + shift) and beside == "note"
    assert all(isinstance(part, str) for part in executables.describe(device))


@relies_on("executables", "the names of XLA's options for the CPU")
def compiler_options(executables):
    assert jax.jit(jnp.sum, compiler_options=executables.quick_cpu_options(optimise=False))(X) == X.sum()


@relies_on("experimental", "jax.experimental.checkify, or the flags in its error")
def index_checks(experimental):
    overrun, values = jax.vmap(experimental.with_index_check(lambda i: jnp.arange(3.0)[i]))(np.array([2, 3]))
    assert overrun.tolist() == [False, True] and values[0] == 2


@relies_on("experimental", "jax.experimental.multihost_utils.process_allgather")
def gathering(experimental):
    assert experimental.all_gather(np.arange(3, dtype=np.uint32)).tolist() == [[0, 1, 2]]


@relies_on("jaxprs", "jax.extend.core.Jaxpr, its debug_info, or jax.core.eval_jaxpr")
def subgraphs(jaxprs):
    jaxpr = jax.make_jaxpr(lambda a, b: (jnp.exp(a), a * b))(1.0, 2.0).jaxpr
    assert jaxprs.subgraph(jaxpr, jaxpr.invars[:1], jaxpr.outvars[:1])(0.0) == [1.0]
    assert jaxprs.subgraph(jaxpr, jaxpr.invars, jaxpr.outvars).outputs_reading(slice(1, 2)) == [False, True]


@relies_on("switches", "the names of the primitives that compare, or take a maximum or an absolute value")
def changes_of_branch(switches):
    from ssl_prob.runtime.internals.jaxprs import subgraph

    jaxpr = jax.make_jaxpr(lambda a, b: jnp.abs(a - 1) + jnp.maximum(a, 5) + jnp.exp(b))(3.0, 0.0).jaxpr
    graph = subgraph(jaxpr, jaxpr.invars, jaxpr.outvars)
    assert switches.has_switches(graph, [0], slice(None)) and not switches.has_switches(graph, [1], slice(None))
    assert switches.switch_values(graph, [3.0, 0.0], slice(None)).tolist() == [2, -2]


@relies_on("jaxprs", "the names of the primitives that call a jaxpr (CALLS)")
def calls(jaxprs):
    own = jax.custom_vjp(jnp.sin)
    own.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (g,))
    for function in (jax.jit(lambda x: x + 1), jax.checkpoint(jnp.sin), jax.nn.relu, own):
        (eqn,) = jax.make_jaxpr(function)(1.0).eqns
        assert eqn.primitive.name in jaxprs.CALLS and jaxprs.inner(eqn), eqn.primitive.name


@relies_on("jaxprs", "jax.interpreters.partial_eval.dce_jaxpr")
def dependencies(jaxprs):
    reads, products = jaxprs.dependencies(lambda a, b: {"step": a > 0, "square": b * (b + 1)}, a=1.0, b=2.0)
    assert reads == {"step": {"a"}, "square": {"b"}} and products == {"b"}


@relies_on("fingerprints", "where a jaxpr keeps the arrays that an inner jit captured")
def captured_arrays(fingerprints):
    def of(units, prior):
        inner = jax.jit(lambda x: x * units)
        return fingerprints.fingerprints(lambda x, y: ([inner(x)], [y + prior]), SHAPE, SHAPE)

    first, same, other_units, other_prior = of(X, 1.0), of(X.copy(), 1.0), of(X + 1, 1.0), of(X, 2.0)
    assert first == same and first.likelihood != other_units.likelihood
    assert first.whole != other_prior.whole and first.likelihood == other_prior.likelihood


@relies_on("jaxprs", "the primitives of callbacks, or debug_info.func_filename")
def python_calls(jaxprs):
    own = jax.custom_jvp(lambda x: 2 * x)
    own.defjvp(lambda x, dx: (2 * x[0], dx[0]))
    functions = (jax.nn.relu, own, lambda x: jax.pure_callback(np.sin, SHAPE, x))
    assert [jaxprs.calls_python(jax.make_jaxpr(f)(X).jaxpr) for f in functions] == [False, True, True]


@relies_on("splitting", "the order of a jaxpr's inputs and constants")
def statistics(splitting):
    split = splitting.at_statistics(lambda params, x: {"z": params["w"] * (x * X).sum(0)}, {"w": np.ones(2)}, SHAPE)
    found = split.statistics(*split.constants, X)
    np.testing.assert_allclose(split.rest(*split.restored(found), np.full(2, 3.0))[0], 3 * (X * X).sum(0))
    assert split.restored([np.ones(7)]) is None


@relies_on("splitting", "the primitive dot_general, which `@`, dot and einsum trace to")
def products(splitting):
    for product in (jnp.matmul, jnp.dot):
        split = splitting.at_products(lambda w, _, x, product=product: jnp.tanh(product(x, w)), X.T, {}, 2)
        np.testing.assert_allclose(split.head(X.T, X[4] @ split.weights(X.T), {}), np.tanh(X[4:] @ X.T))
    assert splitting.at_products(lambda w, _, x: x**2 @ w, X.T, {}, 2) is None


@relies_on("hazards", "how casts, comparisons and indexing are traced, or an equation's name_stack")
def hazard_kinds(hazards):
    def kinds(function):
        return hazards.kinds(hazards.hazards(jax.make_jaxpr(function)(X[0]), [hazards.GAPS]))

    assert kinds(lambda x: x > 0) == kinds(lambda x: x.astype(int)) == {"gap"}
    assert kinds(lambda x: jnp.arange(3.0)[jnp.nan_to_num(x).astype(int)]) == {"index", "negative index"}
    assert kinds(jnp.isnan) == kinds(jax.named_scope(hazards.TRUSTED)(lambda x: x > 0)) == set()


@relies_on("hazards", "how an equation with an inner jaxpr is copied and evaluated")
def made_up_values(hazards):
    row = np.array([np.nan, 1.0])
    variants = hazards.variants(lambda x: jax.lax.map(lambda value: value > 0, x), row)
    assert [variant(row)[0].tolist() for variant in variants] == [[False, True], [False, True], [True, True]]


def column_statistics():
    """A graph of what priors usually take from x, its constants, and its values."""
    from ssl_prob.runtime.internals.splitting import at_statistics

    split = at_statistics(lambda _, x: (x.mean(0), x.std(0), x.max(0), jnp.nanmean(x, 0)), {}, SHAPE)
    return split.statistics, split.constants, split.statistics(*split.constants, X)


@relies_on("sparse_statistics", "the primitives that mean, std and max trace to")
def on_sparse_rows(sparse_statistics):
    graph, constants, expected = column_statistics()
    np.testing.assert_allclose(sparse_statistics.evaluate_sparse(graph, constants, csr_array(X)), expected)


@relies_on("streaming", "the primitives that mean, std and max trace to, or the parameters that hold their sizes")
def on_blocks(streaming):
    graph, constants, expected = column_statistics()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streaming, "BLOCK_NUMBERS", 4)
        np.testing.assert_allclose(streaming.evaluate_in_blocks(graph, constants, X), expected)


@relies_on("streaming", "the sort and the gathers that a median traces to")
def weighted_median(_):
    from ssl_prob.runtime.internals import splitting, streaming

    repeated = X.repeat(counts := np.array([1, 1, 4, 1, 2]), 0)
    split = splitting.at_statistics(lambda _, x: jnp.median(x, 0), {}, jax.ShapeDtypeStruct(repeated.shape, float))
    (found,) = streaming.evaluate_in_blocks(split.statistics, split.constants, X, counts.astype(float))
    np.testing.assert_allclose(found, np.median(repeated, 0))


@relies_on("label_sites", "how obs_mask splits a site, or the stack of handlers")
def obs_mask(label_sites):
    def model():
        with numpyro.plate("rows", 2):
            numpyro.sample("y", dist.Bernoulli(0.5), obs=np.ones(2, int), obs_mask=np.array([True, False]))

    sites = numpyro.handlers.trace(label_sites.LabelSites(model, "y", "labeled")).get_trace()
    assert list(sites) == ["rows", "y"] and sites["y"][label_sites.STATED].tolist() == [True, False]


@relies_on("lapack", "the table of lowering rules in jax._src.interpreters.mlir")
def batches_in_pieces(lapack):
    with lapack.unsplit():
        lowered = jax.jit(lambda a: jnp.linalg.cholesky(a)).lower(jax.ShapeDtypeStruct((99, 31, 31), float))
    assert ("while" in lowered.as_text()) == jax.__version__.startswith("0.10.")


@relies_on("lapack", "set_xla_metadata, or whether transforms keep it")
def marked_batches_in_pieces(lapack):
    def marked(a):
        with lapack.marked_unsplit():
            return jnp.linalg.cholesky(a).sum()

    lowered = jax.jit(jax.vmap(jax.grad(marked))).lower(jax.ShapeDtypeStruct((99, 31, 31), float))
    assert ("while" in lowered.as_text()) == jax.__version__.startswith("0.10.")


@relies_on("settings", "jax.core.eval_context or get_opaque_trace_state")
def plain_arrays_under_jit(settings):
    def doubled(a):
        assert settings.in_transform()
        with settings.untransformed():
            two = float(jnp.ones(2).sum())
        return a * two

    assert jax.jit(doubled)(3.0) == 6 and not settings.in_transform()


@relies_on("dtypes", "jax._src.dtypes.canonicalize_value")
def one_array_in_both_precisions(dtypes):
    third = np.ones(2) / 3
    with dtypes.separate_conversions():
        with jax.enable_x64(False):
            single = jax.make_jaxpr(lambda a: a * third)(1.0)
        double = jax.make_jaxpr(lambda a: a * third + third)(1.0)
        assert jax.jit(lambda a: a * third)(1.0).tolist() == [1 / 3] * 2
    assert single.out_avals[0].dtype == np.float32 and len(double.consts) == 1


@relies_on("distributions", "MaskedDistribution._mask")
def masks(distributions):
    assert distributions.mask_of(dist.Normal(X[0]).mask(X[0] > 0)).tolist() == [True, False]


@relies_on("distributions", "the attributes in which a distribution keeps its arguments")
def arguments(distributions):
    given = list(distributions.given_arguments(dist.Bernoulli(probs=0.25)))
    assert given == [("probs", dist.constraints.unit_interval, 0.25)]


@relies_on("distributions", "Distribution.gather_pytree_data_fields")
def leaves(distributions):
    assert distributions.ordered_leaves([dist.StudentT(3.0, 1.0, 2.0).to_event(0), 7])[-4:] == [3, 1, 2, 7]


@relies_on("distributions", "the key _scan_current_index, with which scan marks its sites")
def scanned_sites(distributions):
    def model():
        numpyro.sample("outside", dist.Normal(), obs=0.0)
        scan(lambda carry, x: (carry, numpyro.sample("inside", dist.Normal(), obs=x)), 0.0, X[:, 0])

    sites = numpyro.handlers.trace(model).get_trace()
    assert distributions.in_scan(sites["inside"]) and not distributions.in_scan(sites["outside"])


@relies_on("scans", "scan_wrapper, the message that calls it, or a plate's block_plates")
def steps_in_a_plate(scans):
    def model():
        with numpyro.plate("rows", 2):
            scan(lambda carry, _: (carry, numpyro.sample("inside", dist.Normal())), 0.0, None, length=3, reverse=True)

    def position(site):
        return step.position * jnp.ones(2) if (step := scans.step_of(site)) else None

    with scans.stepping():
        site = numpyro.handlers.trace(numpyro.handlers.substitute(model, substitute_fn=position)).get_trace()["inside"]
    assert site["value"].tolist() == [[0, 0], [1, 1], [2, 2]] and len(site["cond_indep_stack"]) == 1


@relies_on("elements", "the names or parameters of the primitives that move, gather, multiply or scan")
def elements_that_are_read(elements):
    """Each has no zero derivative by chance, so it reads just where its Jacobian is not zero."""
    functions = [
        lambda a: jnp.pad(jnp.concatenate([a[::-1], jnp.exp(a[::2])]).T, 1).reshape(-1),
        lambda a: jnp.tile(jnp.stack(jnp.unstack(a, axis=1)[1:] + tuple(jnp.split(a.sum(1), 1))), 2),
        lambda a: (a[np.array([2, 0]), 1:], jnp.take_along_axis(a, np.array([[1], [0], [2]]), 1)[:, 0] * a[1, 2]),
        lambda a: jnp.einsum("ij,ik,l->lik", a, a[:, :2], jnp.ones(2)),
        lambda a: jax.lax.scan(lambda c, row: ((c[0] + 1, row), c[1] * a[c[0]]), (0, a[0]), a, reverse=True)[1],
        lambda a: dist.MultivariateNormal(a[:, :2], a[:, 2, None, None] * jnp.eye(2)).log_prob(jnp.zeros(2)),
    ]
    a = np.arange(1.0, 10).reshape(3, 3) / 7
    quick = {"xla_backend_optimization_level": 0}
    jacobians = jax.jit(lambda a: [jax.jacfwd(function)(a) for function in functions], compiler_options=quick)(a)
    for function, jacobian in zip(functions, jacobians, strict=True):
        read = jax.tree.leaves(elements.elements_read(lambda traced, f=function: f(*traced), [a]))
        for sets, slopes in zip(read, jax.tree.leaves(jacobian), strict=True):
            assert list(sets.flat) == [set(np.flatnonzero(row)) for row in np.reshape(slopes, (-1, a.size))]
    unknown = elements.elements_read(lambda traced, i: (traced[0][i], jnp.sort(traced[0])), [a], np.array(1))
    assert unknown[0][1] == {1, 4, 7} and unknown[1][0, 0] == set(range(9))


@relies_on("jaxprs", "Jaxpr.replace, or that an equation's parameters can be hashed")
def repeated_steps(jaxprs):
    shorter = jaxprs.without_repeats(lambda a: sum(jnp.sin(a * (t % 2)) + jnp.arange(2.0)[t % 2] for t in range(6)))
    assert str(jax.make_jaxpr(shorter)(1.0)).count("sin") == 2 and np.isclose(shorter(1.0), 3 * np.sin(1) + 3)


@relies_on("distributions", "the frame of numpyro.sample and its argument `name`")
def failing_site(distributions):
    with pytest.raises(Exception) as caught:  # noqa: B017, as it has no random key
        numpyro.sample("broken", dist.Normal())
    assert distributions.sites_being_sampled(frame for frame, _ in traceback.walk_tb(caught.tb)) == ["broken"]


@relies_on("boosted_trees", "the _predictors or the _baseline_prediction of histogram boosting")
def stump(boosted_trees):
    model = HistGradientBoostingClassifier(max_iter=1, max_depth=1, min_samples_leaf=1).fit(X, [0, 0, 1, 0, 1])
    ((root, left, right),) = boosted_trees.node_tables(model)
    leaves = np.where(X[:, root["feature_idx"]] <= root["num_threshold"], left["value"], right["value"])
    assert (root["is_leaf"], root["left"], root["right"]) == (0, 1, 2)
    assert np.allclose(leaves + boosted_trees.starting_scores(model), model.decision_function(X))


@pytest.mark.parametrize(("file", "thing", "check"), CHECKS)
def test_what_is_relied_on_still_holds(file, thing, check):
    run_check(file, thing, check)


def test_a_failure_names_the_thing_and_the_file():
    with pytest.raises(
        AssertionError, match=r"has changed the mask\. Mend ssl_prob/runtime/internals/distributions.py"
    ):
        run_check("distributions", "the mask", lambda distributions: distributions.mask_of(dist.Normal()))


def test_every_file_of_internals_is_checked():
    assert {check.values[0] for check in CHECKS} == {path.stem for path in INTERNALS.glob("[a-z]*.py")}


def test_no_other_file_walks_a_jaxpr():
    """Ruff bans the imports, but cannot see attributes."""
    walking = re.compile(r"\.(jaxpr|eqns|invars|outvars|constvars|aval|primitive)\b")
    others = [path for path in PACKAGE.rglob("*.py") if path.parent != INTERNALS]
    assert [path.name for path in others if walking.search(path.read_text(encoding="utf-8"))] == []
