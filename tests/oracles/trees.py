"""Path-dependent Shapley values by a plain, cover-weighted walk over each library's own dump."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.oracles.shapley import game_interactions, game_values


class Leaf(NamedTuple):
    value: float
    cover: float


class Branch(NamedTuple):
    feature: int
    goes_left: Callable
    left: "Leaf | Branch"
    right: "Leaf | Branch"

    @property
    def cover(self):
        return self.left.cover + self.right.cover


def expectation(node, row, known):
    """The mean output if only the `known` features of the row are given."""
    if isinstance(node, Leaf):
        return node.value
    if node.feature in known:
        return expectation(
            node.left if node.goes_left(row[node.feature]) else node.right, row, known
        )
    sides = [node.left, node.right]
    weights = [side.cover for side in sides] if node.cover else None
    return np.average([expectation(side, row, known) for side in sides], weights=weights)


def _games(trees, X, players):
    X = np.asarray(X, float)
    players = players or [[column] for column in range(X.shape[1])]
    for row in X:

        def worth(coalition, row=row):
            known = {column for player in coalition for column in players[player]}
            return sum(expectation(tree, row, known) for tree in trees)

        yield worth, len(players)


def values(trees, X, players=None):
    return np.array([game_values(*game) for game in _games(trees, X, players)])


def interactions(trees, X, players=None):
    return np.array([game_interactions(*game) for game in _games(trees, X, players)])


def trees_of(model):
    """The trees of a model with one margin and no categories."""
    readers = {
        "sklearn": _sklearn,
        "xgboost": _xgboost,
        "lightgbm": _lightgbm,
        "catboost": _catboost,
    }
    return readers[type(model).__module__.split(".")[0]](model)


def _unless_missing(test, missing_left):
    return lambda value: bool(missing_left) if np.isnan(value) else test(value)


def _sklearn(model):
    if hasattr(model, "_predictors"):
        return [_histogram_node(stage[0].nodes, 0) for stage in model._predictors]
    members = np.ravel(np.fromiter(np.ravel(getattr(model, "estimators_", [model])), object))
    weight = getattr(model, "learning_rate", 1 / len(members))

    def node(tree, at):
        if tree.children_left[at] < 0:
            return Leaf(weight * tree.value[at, 0, -1], tree.weighted_n_node_samples[at])
        test = _unless_missing(
            lambda value: float(np.float32(value)) <= tree.threshold[at],
            tree.missing_go_to_left[at],
        )
        sides = node(tree, tree.children_left[at]), node(tree, tree.children_right[at])
        return Branch(tree.feature[at], test, *sides)

    return [node(member.tree_, 0) for member in members]


def _histogram_node(nodes, at):
    own = nodes[at]
    if own["is_leaf"]:
        return Leaf(own["value"], float(own["count"]))
    test = _unless_missing(lambda value: value <= own["num_threshold"], own["missing_go_to_left"])
    sides = _histogram_node(nodes, own["left"]), _histogram_node(nodes, own["right"])
    return Branch(own["feature_idx"], test, *sides)


def _xgboost(model):
    def node(own):
        if "leaf" in own:
            return Leaf(own["leaf"], own["cover"])
        children = {child["nodeid"]: node(child) for child in own["children"]}
        test = _unless_missing(
            lambda value: np.float32(value) < np.float32(own["split_condition"]),
            own["missing"] == own["yes"],
        )
        return Branch(int(own["split"][1:]), test, children[own["yes"]], children[own["no"]])

    dumps = model.get_booster().get_dump(with_stats=True, dump_format="json")
    return [node(json.loads(dump)) for dump in dumps]


def _lightgbm(model):
    def node(own):
        if "leaf_value" in own:
            return Leaf(own["leaf_value"], own.get("leaf_count", 1))
        missing_left = (
            own["default_left"] if own["missing_type"] == "NaN" else own["threshold"] >= 0
        )
        test = _unless_missing(lambda value: value <= own["threshold"], missing_left)
        return Branch(own["split_feature"], test, node(own["left_child"]), node(own["right_child"]))

    return [node(tree["tree_structure"]) for tree in model.booster_.dump_model()["tree_info"]]


def _catboost(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(f"{folder}/model.json", format="json")
        dump = json.loads(Path(folder, "model.json").read_text())

    def branch(split, left, right):
        test = _unless_missing(lambda value: np.float32(value) <= np.float32(split["border"]), True)
        return Branch(split["float_feature_index"], test, left, right)

    def nested(own):
        if "split" not in own:
            return Leaf(own["value"], own["weight"])
        return branch(own["split"], nested(own["left"]), nested(own["right"]))

    def symmetric(tree):
        level = [*map(Leaf, tree["leaf_values"], tree["leaf_weights"])]
        for split in tree["splits"]:
            level = [branch(split, *pair) for pair in zip(level[::2], level[1::2], strict=True)]
        return level[0]

    return [*map(nested, dump.get("trees", ())), *map(symmetric, dump.get("oblivious_trees", ()))]
