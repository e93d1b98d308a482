from ._boosting.estimators import (
    ExplainableBoostingClassifier as ExplainableBoostingClassifier,
    ExplainableBoostingRegressor as ExplainableBoostingRegressor,
)
from ._boosting.shapes import FeatureBins as FeatureBins, Shape as Shape, Shapes as Shapes
from ._coefficients import Coefficients as Coefficients
from ._likelihoods import (
    CategoricalLikelihood as CategoricalLikelihood,
    GaussianLikelihood as GaussianLikelihood,
    Likelihoods as Likelihoods,
)
from ._linear import LinearRegression as LinearRegression, LogisticRegression as LogisticRegression
from ._naive_bayes import NaiveBayes as NaiveBayes
from ._rules.results import LinearTerm as LinearTerm, Term as Term
from ._rules.rule_classifiers import (
    OneRuleClassifier as OneRuleClassifier,
    RuleListClassifier as RuleListClassifier,
    RuleSetClassifier as RuleSetClassifier,
)
from ._rules.rulefit import (
    RuleFitClassifier as RuleFitClassifier,
    RuleFitRegressor as RuleFitRegressor,
)
from ._rules.trees import (
    DecisionTreeClassifier as DecisionTreeClassifier,
    DecisionTreeRegressor as DecisionTreeRegressor,
)
from ._sparse import (
    SparseLinearRegression as SparseLinearRegression,
    SparseLogisticRegression as SparseLogisticRegression,
)
from ._sparse_results import PenaltyPath as PenaltyPath, Rivals as Rivals, Stability as Stability
