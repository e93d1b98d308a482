from .rules import (
    DecisionTreeClassifier as DecisionTreeClassifier,
    DecisionTreeRegressor as DecisionTreeRegressor,
    OneRuleClassifier as OneRuleClassifier,
    RuleFitClassifier as RuleFitClassifier,
    RuleFitRegressor as RuleFitRegressor,
    RuleListClassifier as RuleListClassifier,
    RuleSetClassifier as RuleSetClassifier,
)
