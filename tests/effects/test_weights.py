"""A row with a whole-number weight counts as that many rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import whyfast as wf


def table(count=400, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": np.where(rng.random(count) < 0.1, np.nan, rng.normal(size=count)),
            "power": rng.normal(size=count),
            "doors": rng.integers(0, 4, count),
            "city": pd.Categorical(rng.choice(list("abcde"), count)),
        }
    )
    return X, rng.integers(0, 4, count) + 2 * (X.power.to_numpy() > 0)


def price(X):
    age = X.age.fillna(3.0)
    return age * X.power + np.sin(X.doors * age) + X.city.cat.codes * X.power**2


@pytest.mark.parametrize("method", [wf.ale, wf.partial_dependence])
def test_effects_equal_those_of_repeated_rows(method):
    X, weights = table()
    features = [*X, ("age", "power"), ("doors", "city")]
    weighted = method(price, X, features=features, sample_weight=weights)
    repeated = method(price, X.loc[X.index.repeat(weights)], features=features)
    for ours, theirs in zip(weighted.effects, repeated.effects, strict=True):
        assert_allclose(ours.values, theirs.values, atol=1e-9)
        for axis, other in zip(ours.axes, theirs.axes, strict=True):
            assert_array_equal(axis.numbers, other.numbers)
            assert_array_equal(axis.counts, other.counts)
            assert_array_equal(axis.percentiles, other.percentiles)


def test_equal_weights_of_any_size_leave_the_errors_of_ale_as_they_are():
    X, features = table()[0], ["age", "doors", ("age", "power")]
    weighted = wf.ale(price, X, features=features, sample_weight=np.full(len(X), 2.0**-600))
    for ours, theirs in zip(
        weighted.effects, wf.ale(price, X, features=features).effects, strict=True
    ):
        assert_allclose(ours.standard_errors, theirs.standard_errors)


@pytest.mark.parametrize("feature", ["power", "doors"])
def test_the_errors_of_weighted_ale_match_its_spread_over_samples(feature):
    grid = [-1.0, 0.0, 1.0] if feature == "power" else None
    effects = []
    for seed in range(60):
        X, weights = table(1000, seed)
        X["power"] = X.power.clip(-2, 2)
        found = wf.ale(price, X, features=feature, grid=grid, sample_weight=weights**3)
        effects.append(found[feature])
    spread = np.std([effect.values for effect in effects], axis=0)
    assert_allclose(np.mean([effect.standard_errors for effect in effects], axis=0), spread, 0.3)


def test_interactions_equal_those_of_repeated_rows():
    X, weights = table(30)
    weighted = wf.interaction_strength(price, X, sample_weight=weights)
    repeated = wf.interaction_strength(price, X.loc[X.index.repeat(weights)])
    assert_allclose(weighted.overall, repeated.overall, atol=1e-12)
    assert_allclose(weighted.pairwise, repeated.pairwise, atol=1e-12)
