import pytest
import torch
from torch import nn

from whyfast.nn.ending import Ending
from whyfast.nn.network import opened


@pytest.mark.parametrize(
    "last", [nn.Identity(), nn.Sigmoid(), nn.LogSigmoid(), nn.Softmax(1), nn.LogSoftmax(1)]
)
def test_logits_are_recovered_even_where_probabilities_saturate(last):
    linear, x = nn.Linear(2, 3), 300 * torch.randn(20, 2)
    with opened(nn.Sequential(linear, last), x) as network:
        ending = Ending.of_rows(network)
        logits = ending.logits(network, slice(None))
    assert torch.equal(logits, linear(x))
    assert torch.equal(ending.linked(logits), last(linear(x)))


def test_a_functions_probabilities_are_known_by_their_range():
    x = torch.randn(20, 1)
    with opened(torch.sigmoid, x) as network:
        assert torch.allclose(Ending.of_rows(network).logits(network, slice(None)), x, atol=1e-5)
