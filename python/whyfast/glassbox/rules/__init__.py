"""Trees and rule models, on the tree fitter and the rules that the surrogates use."""

from whyfast.glassbox.rules.books import OneRuleClassifier, RuleListClassifier, RuleSetClassifier
from whyfast.glassbox.rules.rulefit import RuleFitClassifier, RuleFitRegressor
from whyfast.glassbox.rules.trees import DecisionTreeClassifier, DecisionTreeRegressor

__all__ = [
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "OneRuleClassifier",
    "RuleFitClassifier",
    "RuleFitRegressor",
    "RuleListClassifier",
    "RuleSetClassifier",
]
