import weakref

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from torch import nn

import whyfast as wf
from tests.nn import captions
from whyfast.errors import InputError
from whyfast.nn._concepts import cav


def numbers(tensor):
    return tensor.detach().cpu().double().numpy()


def planted():
    """Its output rises with column 0, falls with column 1, and ignores the other four."""
    net = nn.Sequential(nn.Identity(), nn.Tanh(), nn.Linear(6, 1))
    net[2].weight.data = torch.tensor([[1.0, -1, 0, 0, 0, 0]])
    return net


def curved():
    return nn.Sequential(
        nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 12), nn.Tanh(), nn.Linear(12, 3)
    )


def shifted(column, count=30):
    return torch.randn(count, 6) + 2.5 * torch.eye(6)[column]


@pytest.mark.parametrize("classifier", [None, LogisticRegression()])
def test_scores_follow_the_planted_concepts(classifier):
    found = wf.nn.tcav(
        planted(),
        torch.randn(40, 6) / 2,
        concepts={"raises": shifted(0), "lowers": shifted(1), "ignored": shifted(2)},
        random=torch.randn(300, 6),
        layer="0",
        classifier=classifier,
    )
    assert found.run_scores.shape == (3, 1, 10)
    assert found.scores[0, 0] > 0.95 > 0.05 > found.scores[1, 0]
    assert found.significant[:, 0].tolist() == [True, True, False]
    assert (np.diag(found.vectors[0]) > 0.9).all()
    np.testing.assert_allclose(found.accuracies, stats.norm.cdf(1.25), atol=0.1)


def test_scores_derivatives_and_effects_equal_their_definitions():
    net, x, concept = curved(), torch.randn(25, 6), shifted(0, 12)
    sets = [torch.randn(count, 6) for count in (9, 14, 11)]
    options = {"concepts": {"c": concept}, "random": sets, "target": 2, "batch_size": 4}
    found = wf.nn.tcav(net, x, layer=["0", "2"], **options)
    for i, cut in enumerate((1, 3)):
        hidden = net[:cut](x).detach().requires_grad_()
        slopes = numbers(torch.autograd.grad(net[cut:](hidden)[:, 2].sum(), hidden)[0])
        inside, *others = (numbers(net[:cut](each)) for each in (concept, *sets))
        gaps = np.array([inside.mean(axis=0) - each.mean(axis=0) for each in others])
        np.testing.assert_allclose(found.run_scores[0, i], (gaps @ slopes.T > 0).mean(axis=1))
        assert found.random_scores[i, 0] == (slopes @ (gaps[1] - gaps[0]) > 0).mean()
        np.testing.assert_allclose(found.derivatives[0, i], slopes @ found.vectors[i][0], atol=1e-6)
        effect = slopes.mean(axis=0) @ (inside.mean(axis=0) - np.vstack(others).mean(axis=0))
        assert found.effects[0, i] == pytest.approx(effect, abs=1e-6)
    assert found.model_rows == 25 + 12 + 9 + 14 + 11


def test_accuracy_is_that_of_leaving_each_example_out():
    sets = [numbers(shifted(0, 9) / 2), numbers(torch.randn(17, 6))]

    def distance(point, others):
        return np.sum((point - others.mean(axis=0)) ** 2 - others.var(axis=0, ddof=1) / len(others))

    recalls = [
        np.mean(
            [distance(p, np.delete(group, i, 0)) < distance(p, other) for i, p in enumerate(group)]
        )
        for group, other in (sets, sets[::-1])
    ]
    activations = [
        cav.ActivationSet.of(torch.tensor(group), torch.ones(6).double()) for group in sets
    ]
    assert cav.mean_cav(*activations)[1] == pytest.approx(np.mean(recalls))


@pytest.mark.parametrize(
    "classifier",
    [
        LogisticRegression(tol=1e-10),
        SGDClassifier(random_state=0),
        SGDClassifier(penalty="l1", random_state=0),
    ],
)
def test_a_wide_layer_gets_the_weights_that_its_classifier_gives_when_fitted_directly(classifier):
    vectors, labels = torch.rand(14, 90, device="cpu").double(), np.arange(14) % 2
    vectors[2] = vectors[0]
    expected = classifier.fit(vectors.numpy(), labels).coef_[0].copy()
    found = cav._fit_linear_weights(classifier, vectors, labels)
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


def test_the_test_is_welchs_and_the_correction_is_holms():
    rng = np.random.default_rng(0)
    concept, others = rng.normal(1, 3, 12), rng.normal(size=40)
    first, second = (
        cav.ProjectionStats(len(a), a.mean(), a.var(ddof=1)) for a in (concept, others)
    )
    found = cav.t_test(first, [second], sets_differ=False)[2]
    assert found == pytest.approx(stats.ttest_ind(concept, others, equal_var=False).pvalue)
    adjusted = cav.holm_correction(np.array([[0.01, 0.04], [0.03, 0.9]]))
    np.testing.assert_allclose(adjusted, [[0.04, 0.09], [0.09, 0.9]])


@pytest.mark.filterwarnings("ignore:Precision loss")
def test_random_concepts_are_significant_no_more_often_than_alpha_though_the_papers_test_is():
    ours, papers, families, accuracies = [], [], [], []
    for seed in range(40):
        concepts = {i: torch.randn(10 + 2 * i, 6) for i in range(8)}
        options = {"concepts": concepts, "random": torch.randn(300, 6), "seed": seed}
        found = wf.nn.tcav(curved(), torch.randn(30, 6), layer="1", target=0, **options)
        ours += list(found.uncorrected[:, 0] < 0.05)
        tests = stats.ttest_ind(found.run_scores[:, 0], found.random_scores, axis=1)
        papers += list(tests.pvalue < 0.05)
        families.append(found.significant.any())
        accuracies.append(found.accuracies.mean())
    assert np.mean(ours) < 0.06 < 0.2 < np.mean(papers)
    assert np.mean(families) <= 0.1
    assert np.mean(accuracies) == pytest.approx(0.5, abs=0.02)


def test_a_concept_is_not_significant_for_differing_as_the_random_sets_do_from_each_other():
    def topic():
        return torch.randn(20, 6) + 2 * torch.randn(6)

    rates = []
    for _ in range(15):
        options = {
            "concepts": {i: topic() for i in range(8)},
            "random": [topic() for _ in range(8)],
        }
        rates.append(
            wf.nn.tcav(planted(), torch.randn(9, 6), layer="0", **options).uncorrected < 0.05
        )
    assert np.mean(rates) < 0.1


def test_a_layer_that_is_constant_where_it_matters_finds_nothing():
    concept, pool = shifted(2), torch.randn(200, 6)
    concept[:, :2] = pool[:, :2] = torch.tensor([0.1, 0.7])
    found = wf.nn.tcav(
        planted(), torch.randn(9, 6), concepts={"c": concept}, random=pool, layer="0"
    )
    assert found.p_values[0, 0] > 0.5


@pytest.mark.parametrize(("noise", "cue"), [(0.0, "caption"), (0.3, "picture"), (1.0, "picture")])
def test_scores_follow_the_cue_that_the_network_really_uses(noise, cue):
    net, ones = captions.trained(noise), torch.ones(100, dtype=torch.long)

    def coins(count=100):
        return torch.randint(2, (count,))

    kinds = coins(300)
    follows_picture = (net(captions.pictures(kinds, 1 - kinds)).argmax(1) == kinds).float().mean()
    assert follows_picture > 0.9 if cue == "picture" else follows_picture < 0.1
    concepts = {
        "picture": captions.pictures(ones, coins()),
        "caption": captions.pictures(coins(), ones),
        "nothing": captions.pictures(coins(), coins()),
    }
    options = {"concepts": concepts, "random": captions.pictures(coins(1000), coins(1000))}
    x = captions.pictures(ones, ones)
    found = wf.nn.tcav(net, x, layer="2", target=1, output="probability", **options)
    frame = found.to_frame().set_index("concept")
    assert frame.significant[cue]
    assert not frame.significant["nothing"]
    assert frame.score[cue] > 0.95
    assert frame.effect.abs().drop(cue).max() < frame.effect[cue] / 3


def test_averaging_positions_lets_examples_differ_in_size():
    net = nn.Sequential(nn.Identity(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), planted())
    options = {
        "concepts": {"c": shifted(0)[..., None, None] + torch.randn(30, 6, 3, 3)},
        "random": torch.randn(90, 6, 5, 5) + torch.randn(90, 6, 1, 1),
        "layer": "0",
    }
    found = wf.nn.tcav(net, torch.zeros(3, 6, 4, 4), channel_axis=1, **options)
    np.testing.assert_allclose(found.derivatives, found.vectors[0][0, :2] @ [1, -1], rtol=1e-5)
    with pytest.raises(InputError, match="channel_axis="):
        wf.nn.tcav(net, torch.zeros(3, 6, 4, 4), **options)


def test_random_sets_are_dropped_as_they_are_used(monkeypatch):
    alive, counts, make = [], [], cav.ActivationSet.of

    def watched(*given):
        alive.append(weakref.ref((cloud := make(*given)).centred))
        return cloud

    def sets():
        for _ in range(30):
            counts.append(sum(ref() is not None for ref in alive))
            alive.append(weakref.ref(batch := torch.randn(10, 6)))
            yield batch

    monkeypatch.setattr(cav.ActivationSet, "of", watched)
    wf.nn.tcav(curved(), torch.randn(9, 6), concepts={"c": shifted(0)}, random=sets(), layer="1")
    assert len(counts) == 30
    assert max(counts) <= 3


def test_the_plot_shows_the_effects_and_fills_only_significant_bars():
    options = {"concepts": {"raises": shifted(0), "$x_": shifted(2)}, "random": torch.randn(90, 6)}
    found = wf.nn.tcav(planted(), torch.randn(20, 6) / 2, layer="0", alpha=1e-3, **options)
    bars = found.plot().patches
    assert [bar.get_width() for bar in bars] == pytest.approx(found.effects[:, 0])
    assert [bar.get_facecolor()[3] for bar in bars] == [1, 0]
    assert repr(found).splitlines()[2].endswith("*")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"concepts": [np.zeros((9, 6))]}, "by name"),
        ({"concepts": {"c": np.zeros((3, 6))}}, "concept 'c' has 3 examples"),
        ({"random": np.zeros((9, 6))}, "need at least 10"),
        ({"random": [np.zeros((9, 6))]}, "two sets or more"),
        ({"random": [np.zeros((9, 6))] * 2, "runs": 2}, "Drop runs"),
        ({"layer": "hidden"}, "It has: '0', '1', '2'"),
        ({"classifier": GaussianNB()}, "must be linear"),
    ],
)
def test_bad_input_is_named(change, message):
    options = {"concepts": {"c": shifted(0)}, "random": torch.randn(60, 6), "layer": "0"} | change
    with pytest.raises(InputError, match=message):
        wf.nn.tcav(planted(), torch.randn(9, 6), **options)
