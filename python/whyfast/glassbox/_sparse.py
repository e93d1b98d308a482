"""Lasso and elastic-net regression, with a cross-validated penalty and stability selection.

Terms are standardised inside each fold, so that the penalty does not depend on their units and no
held-out row shapes the fit.
"""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import KFold, StratifiedKFold, check_cv
from sklearn.utils.validation import check_is_fitted

from whyfast._base.typing import Booleans, Data, Floats, Integers
from whyfast._base.validation import check_choice, check_float, check_int
from whyfast._regression.design import DesignInfo
from whyfast.errors import InputError
from whyfast.glassbox._lasso import ElasticNetProblem, MultinomialProblem
from whyfast.glassbox._linear_base import LinearClassifierBase, LinearModelBase, LinearRegressorBase
from whyfast.glassbox._sparse_results import PenaltyPath, Rivals, Stability

_RIVAL_CORRELATION = 0.7
_RIVAL_FREQUENCY = 0.1


class _SparseRegression(LinearModelBase):
    """A regression with an elastic-net penalty."""

    _name: str
    _is_logistic: bool

    def __init__(
        self,
        *,
        alpha: float | None = None,
        l1_ratio: float = 1.0,
        max_terms: int | None = None,
        choose: str = "simplest",
        cv: Any = 5,
        path_length: int = 50,
        seed: int = 0,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.max_terms = max_terms
        self.choose = choose
        self.cv = cv
        self.path_length = path_length
        self.seed = seed

    def fit(self, X: Data, y: Any, sample_weight: Any = None) -> Self:
        """Fit to a table and its (n,) targets. Weights count in the fit and in held-out losses."""
        check_choice("choose", self.choose, ("simplest", "best"))
        table, targets, weights = self._read_training(X, y, sample_weight)
        design = DesignInfo.from_table(table, every_level=True)
        terms = design.matrix(table)
        problem = self._problem(terms, targets, weights)
        if self.alpha is None:
            # With more terms than rows, weak penalties only interpolate, and slowly.
            min_ratio = 1e-3 if len(terms) > terms.shape[1] else 1e-2
            length = check_int("path_length", self.path_length, 2, 10_000)
            alphas = problem.alpha_max * np.geomspace(1, min_ratio, length)
            losses, errors = self._cross_validate(terms, problem, alphas, sample_weight)
        elif self.max_terms is not None:
            raise InputError("alpha and max_terms both set the penalty. Pass only one.")
        else:
            alphas = problem.warm_start_alphas(check_float("alpha", self.alpha, 1e-100))
            losses = errors = np.full(len(alphas), np.nan)
        fits = problem.path(alphas)
        chosen = self._choose_alpha(fits, losses, errors) if self.alpha is None else len(alphas) - 1
        self.alpha_ = float(alphas[chosen])
        classes = self.classes_.tolist() if self._is_multinomial else []
        suffixes = [f" [{label}]" for label in classes] or [""]
        self.path_ = PenaltyPath(
            terms=[name + suffix for suffix in suffixes for name in design.names],
            alphas=alphas,
            weights=fits[..., 1:].reshape(len(fits), -1),
            losses=losses,
            standard_errors=errors,
            loss="log loss" if self._is_logistic else "mean squared error",
            chosen=chosen,
            container=table.origin,
            seed=self.seed,
            **self._result_labels(self._name),
        )
        best, summaries = problem.unstandardise(fits[chosen]), []
        self._store_weights(design, best if classes else best[0])
        for i, sizes in enumerate(np.abs(fits[chosen, :, 1:])):
            shown = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
            note = f"{len(shown):,} of {len(sizes):,} terms selected at alpha {self.alpha_:.3g}"
            if self.alpha is None:
                note += f"; cross-validated {self.path_.loss} {losses[chosen]:.4g}"
            fields = self._result_labels(self._name) | {"standard_errors": None, "notes": (note,)}
            fields |= {"output_names": (classes[i],)} if classes else {}
            summaries.append(self._summary(table, best[i], problem.scales, shown, **fields))
        if classes:
            self.summaries_ = dict(zip(classes, summaries, strict=True))
        self.summary_ = summaries[-1]
        return self

    def stability(
        self, X: Data, y: Any, *, sample_weight: Any = None, resamples: int = 50, share: float = 0.5
    ) -> Stability:
        """Run stability selection: count how often refits at `alpha_` select each term.

        Args:
            X: The training rows.
            y: Their (n,) targets.
            sample_weight: Their (n,) weights.
            resamples: The number of fits.
            share: The fraction of the rows, and of each class, that each fit draws without
                replacement.
        """
        check_is_fitted(self)
        resamples = check_int("resamples", resamples, 2)
        share = check_float("share", share, 0.01, 0.99)
        _, targets, weights = clone(self)._read_training(X, y, sample_weight)
        terms = self._design.matrix(self._read(X))
        if len(terms) > len(targets):
            terms = terms[np.flatnonzero(sample_weight)]
        strata = targets if self._is_logistic else np.zeros(len(targets))
        pools = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
        rng = np.random.default_rng(self._seed)
        selections = np.zeros((resamples, terms.shape[1]), bool)
        for selection in selections:
            drawn = [rng.permutation(pool)[: int(np.ceil(share * len(pool)))] for pool in pools]
            # Coordinate descent favours the first of two equal terms, which would look stable.
            rows, order = np.concatenate(drawn), rng.permutation(terms.shape[1])
            problem = self._problem(terms[np.ix_(rows, order)], targets[rows], weights[rows])
            fit = problem.path(problem.warm_start_alphas(self.alpha_))[-1]
            selection[order] = fit[:, 1:].any(axis=0)
        return Stability(
            terms=self.terms_,
            selections=selections,
            selected=np.atleast_2d(self.coef_).any(axis=0),
            rivals=_find_rivals(self.terms_, terms, selections),
            container=self.summary_.container,
            seed=self.seed,
            **self._result_labels(self._name),
        )

    @property
    def _seed(self) -> int:
        return check_int("seed", self.seed, 0, 2**32 - 1)

    @property
    def _is_multinomial(self) -> bool:
        return len(getattr(self, "classes_", ())) > 2

    def _result_labels(self, method: str) -> dict[str, Any]:
        softmax = {"output": "raw", "scale": "softmax margin"} if self._is_multinomial else {}
        return super()._result_labels(method) | softmax

    def _text(self) -> str:
        summaries = self.summaries_.values() if self._is_multinomial else [self.summary_]
        return "\n\n".join(map(repr, summaries))

    def _problem(self, terms: Floats, targets: Any, weights: Floats) -> ElasticNetProblem:
        ratio = check_float("l1_ratio", self.l1_ratio, 0.001, 1)
        y = targets.astype(np.float64)
        problem = MultinomialProblem if self._is_multinomial else ElasticNetProblem
        return problem.from_terms(terms, y, weights, self._is_logistic, ratio)

    def _cross_validate(
        self, terms: Floats, problem: ElasticNetProblem, alphas: Floats, sample_weight: Any
    ) -> tuple[Floats, Floats]:
        """Return the mean held-out loss at each penalty, and its standard error."""
        y, weights, losses = problem.y, problem.row_weights, []
        for train, test in self._folds(y, sample_weight):
            if self._is_logistic and (found := len(np.unique(y[train]))) < len(self.classes_):
                seen = "one class" if found == 1 else f"{found} classes"
                raise InputError(f"A fold of cv trains on {seen} only. Use stratified folds.")
            problem = self._problem(terms[train], y[train], weights[train])
            losses.append(problem.losses(problem.path(alphas), terms[test], y[test], weights[test]))
        standard_error = np.std(losses, axis=0) / np.sqrt(max(len(losses) - 1, 1))
        return np.mean(losses, axis=0), standard_error

    def _folds(self, y: Floats, sample_weight: Any) -> list[tuple[Integers, Integers]]:
        if not isinstance(self.cv, Integral):
            # The user's splits index all rows, including those of zero weight.
            kept = np.ones(len(y), bool) if sample_weight is None else np.asarray(sample_weight) > 0
            positions, all_y = kept.cumsum() - 1, y[kept.cumsum() - 1]
            splits = check_cv(self.cv, y, classifier=self._is_logistic).split(all_y[:, None], all_y)
            return [(positions[a][kept[a]], positions[b][kept[b]]) for a, b in splits]
        max_folds = int(np.bincount(y.astype(np.intp)).min()) if self._is_logistic else len(y)
        if max_folds < 2:
            owner = "a class" if self._is_logistic else "X"
            raise InputError(
                f"Cross-validation needs two rows, but {owner} has 1 sample. Set alpha."
            )
        splitter = StratifiedKFold if self._is_logistic else KFold
        n_folds = min(check_int("cv", self.cv, 2), max_folds)
        folds = splitter(n_folds, shuffle=True, random_state=self._seed)
        return list(folds.split(y[:, None], y))

    def _choose_alpha(self, fits: Floats, losses: Floats, errors: Floats) -> int:
        if self.max_terms is not None:
            sizes = np.count_nonzero(fits[..., 1:], axis=(1, 2))
            losses = np.where(sizes <= check_int("max_terms", self.max_terms), losses, np.inf)
        best = int(losses.argmin())
        slack = errors[best] if self.choose == "simplest" else 0.0
        return int(np.argmax(losses <= losses[best] + slack))


class SparseLinearRegression(LinearRegressorBase, _SparseRegression):
    """Lasso or elastic-net linear regression, which sets most weights to zero.

    Args:
        alpha: The penalty on standardised weights; by default cross-validation chooses it.
        l1_ratio: 1 for the lasso. Less gives the elastic net, where correlated terms share weight.
        max_terms: The maximum number of terms that the chosen penalty may select.
        choose: "simplest" takes the strongest penalty whose loss is within one standard error of
            the minimum; "best" takes the penalty with the minimum loss.
        cv: The number of folds, a scikit-learn splitter, or a list of (train, test) positions.
        path_length: The number of penalties to try.
        seed: The seed of the folds and of the resamples.

    Attributes:
        alpha_: The penalty that was used.
        path_: The `PenaltyPath`, with the weights and the cross-validated loss at each penalty.
    """

    _name, _is_logistic = "sparse linear regression", False


class SparseLogisticRegression(LinearClassifierBase, _SparseRegression):
    """Lasso or elastic-net logistic regression.

    The options and attributes are those of `SparseLinearRegression`. With more than two classes,
    each has weights for its softmax margin and a table in `summaries_`, and `max_terms` counts the
    weights of all classes.
    """

    _name, _is_logistic = "sparse logistic regression", True


def _find_rivals(names: list[str], terms: Floats, selections: Booleans) -> tuple[Rivals, ...]:
    """Return the correlated pairs in which each term is often selected without the other."""
    frequencies = selections.mean(axis=0)
    contested = np.flatnonzero((frequencies >= _RIVAL_FREQUENCY) & (frequencies < 1))
    if len(contested) < 2:
        return ()
    chosen = selections[:, contested].astype(np.float64)
    alone = chosen.T @ (1 - chosen) / len(chosen)
    correlations = np.atleast_2d(np.corrcoef(terms[:, contested], rowvar=False))
    pairs = np.minimum(alone, alone.T) >= _RIVAL_FREQUENCY
    pairs &= np.abs(correlations) >= _RIVAL_CORRELATION
    rivals = [
        Rivals(names[contested[i]], names[contested[j]], float(correlations[i, j]))
        for i, j in np.argwhere(np.triu(pairs))
    ]
    return tuple(sorted(rivals, key=lambda pair: -abs(pair.correlation)))
