from .bayes import NaiveBayes as NaiveBayes
from .linear import LinearRegression as LinearRegression, LogisticRegression as LogisticRegression
from .rules import (
    DecisionTreeClassifier as DecisionTreeClassifier,
    DecisionTreeRegressor as DecisionTreeRegressor,
    OneRuleClassifier as OneRuleClassifier,
    RuleFitClassifier as RuleFitClassifier,
    RuleFitRegressor as RuleFitRegressor,
    RuleListClassifier as RuleListClassifier,
    RuleSetClassifier as RuleSetClassifier,
)
from .sparse import (
    SparseLinearRegression as SparseLinearRegression,
    SparseLogisticRegression as SparseLogisticRegression,
)
