"""A decision tree that imitates a model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyfast import _core
from whyfast.results.fidelity import Surrogate
from whyfast.results.result import counted
from whyfast.results.rules import Condition, PlainCondition, Rule, prediction_text, rule_columns
from whyfast.tables import read_like
from whyfast.typing import Data, Frame, Integers

_SHOWN_NODES = 64


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TreeNode(Rule):
    """A node of a tree, as the rule that leads to it. Its precision and coverage are those on X.

    Attributes:
        condition: The last step on the way to it; None for the root.
        children: The numbers of its two children; empty for a leaf.
        depth: The number of steps from the root.
        value: Each class's share, or each output's mean, among the rows that it learned from.
    """

    condition: Condition | None
    children: tuple[int, ...]
    depth: int
    value: tuple[float, ...]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SurrogateTree(Surrogate):
    """A decision tree that imitates a model.

    Attributes:
        nodes: The root, and after each node its left and then its right descendants.
        routes: For each inner node, what the rows that go left pass, and its children.
    """

    nodes: tuple[TreeNode, ...]
    routes: tuple[tuple[PlainCondition, list[int]] | None, ...] = field(repr=False)

    @property
    def rules(self) -> tuple[TreeNode, ...]:
        """The rule of each leaf, left to right. Each row of X meets exactly one."""
        return tuple(node for node in self.nodes if not node.children)

    def apply(self, X: Data) -> Integers:
        """The place in `nodes` of the leaf that each row reaches, (n,)."""
        table, job = read_like(self.schema, X), _core.Job()
        router = _core.surrogate.router(table.width, self.routes)
        leaves = [router.predict(matrix, job)[:, 0] for _, matrix in table.chunks()]
        return np.concatenate(leaves).astype(np.intp)

    def predict(self, X: Data) -> NDArray[Any]:
        """The tree's class or amount for each row: (n,), or (n, k) for several outputs."""
        values = np.array([node.value for node in self.nodes])
        if self.classes:
            return self._named(values.argmax(axis=1)[self.apply(X)])
        return np.asarray((values[:, 0] if values.shape[1] == 1 else values)[self.apply(X)])

    def to_frame(self) -> Frame:
        """A row for each rule."""
        return self.schema.container.frame(rule_columns(self.rules))

    def __repr__(self) -> str:
        """The fidelity, and the tree as indented text."""
        rules = counted(len(self.rules), "rule")
        lines = [f"Surrogate tree of the {self.output_label}, {rules}", self._fidelity_text()]
        shown = self.nodes[1:] or self.nodes
        for node in shown[:_SHOWN_NODES]:
            line = "  " * max(node.depth, 1) + str(node.condition or "anything")
            if not node.children:
                line += f": {prediction_text(node.prediction)}{node.quality()}"
            lines.append(line)
        if len(shown) > _SHOWN_NODES:
            lines.append(f"  ... and {counted(len(shown) - _SHOWN_NODES, 'more node')}")
        return "\n".join(lines)
