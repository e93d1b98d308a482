"""A `.whyfast` file of every format still opens, and answers as its original did.

The files hold the names of fields and the order of the core's variants. If a test here fails after
a refactoring, users' files have stopped opening: mend the loading, never the files.
"""

import json
import re
import struct
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import whyfast as wf
from tests.serving.loans import GLASS_BOXES
from tests.stored.make_whyfast_files import FOLDER, describe, fit_glass_box
from whyfast import _core
from whyfast._saved.container import read_file
from whyfast._saved.kinds import CLASSES

FILES = sorted(Path(__file__).parent.glob("whyfast-format-*/*.whyfast"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_stored_file_gives_its_originals_answers(path):
    stored = json.loads(path.with_suffix(".json").read_text())
    found = describe(wf.load(path), stored.pop("rows"))
    assert_allclose(found.pop("answers"), stored.pop("answers"), atol=1e-9)
    assert found == stored


def test_every_kind_is_in_a_stored_file():
    documents = json.dumps([read_file(path)[0] for path in FILES])
    assert CLASSES.keys() - set(re.findall(r'\{"(\w+)": \{', documents)) == set()


@pytest.mark.parametrize("kind", GLASS_BOXES, ids=lambda kind: kind.__name__)
def test_a_stored_glass_box_has_every_attribute_of_a_new_one(kind):
    """One that is added later needs a default on the class."""
    loaded = wf.load(FOLDER / f"{kind.__name__}.whyfast")
    assert [name for name in vars(fit_glass_box(kind)) if not hasattr(loaded, name)] == []
    assert str(loaded) != repr(loaded)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (b"\0", -2),
        (struct.pack("<Bd", 1, 3), 1 / (1 + np.exp(6))),
        (b"\2", 1),
        (struct.pack("<Bd", 3, 3), np.exp(-6)),
        (b"\4", np.log1p(np.exp(-2))),
        (b"\5", -4),
    ],
)
def test_the_links_keep_their_numbers(stored, expected):
    _core.storage.load("link", stored).apply(margins := np.array([[-2.0]]))
    assert_allclose(margins, expected)


def test_the_steps_and_heads_keep_their_bytes():
    step, head, link = _core.combination.Step, _core.link.Head, _core.link.Link.softmax()
    for part, stored in [
        (step.interpolation([([1], [2])]), struct.pack("<BBBdBd", 0, 1, 1, 1, 1, 2)),
        (step.logarithm(1, 2, 3), struct.pack("<Bddd", 1, 1, 2, 3)),
        (step.normalize(7), struct.pack("<Bd", 2, 7)),
        (step.indicators(7), b"\3\7"),
        (step.votes(True), b"\4\1"),
        (step.coupling(), b"\5"),
        (step.median([7]), struct.pack("<BBd", 6, 1, 7)),
        (head.outputs(4, link, [3]), b"\4\2\0\1\3"),
        (head.complement(link, 7), struct.pack("<BBBd", 1, 2, 1, 7)),
        (head.label(4, link, 7), struct.pack("<BBBd", 4, 2, 2, 7)),
    ]:
        assert _core.storage.dump(part)[1] == stored
