"""The classes that a saved file can hold, under the names that the file gives them.

A file names no module, so a class can move if its line here follows. Its kind and the names of its
fields are part of the format, and a field that is added later needs a default. Each kind must be in
a file under `tests/stored`, which `tests/stored/make_whyfast_files.py` writes.

A class can be listed if it is a dataclass, a named tuple or a glass-box estimator, and all that it
holds is listed too or is plain data: see `codec`.
"""

_MODULES = {
    # Tables
    "_tables.column": {"column": "Column"},
    "_tables.table": {"schema": "Schema"},
    "_tables.arrays": {"dense_backend": "DenseBackend", "sparse_backend": "SparseBackend"},
    "_tables.pandas_frames": {"pandas_backend": "PandasBackend"},
    "_tables.arrow_frames": {"arrow_backend": "ArrowBackend"},
    # Imported models
    "_models.stored": {"model": "ModelDescription"},
    "_models.fixed_schema": {"fixed_schema": "FixedSchema"},
    "_models.adapter": {"output_links": "OutputLinks"},
    "_models.pipeline.domain": {"domain": "Domain"},
    "_models.pipeline.terms": {
        "terms": "Terms",
        "affine_terms": "_AffineTerms",
        "lookup_terms": "_LookupTerms",
    },
    "_saved.curves": {"curves": "SavedCurves", "operation": "Operation"},
    "_models.trees.ensemble": {"trees": "NativeTrees"},
    "_models.linear": {"linear": "NativeLinear"},
    "_models.mlp": {"network": "NativeNetwork"},
    "_models.combination": {"combination": "_Combined", "combination_part": "_Part"},
    # Glass-box models
    "glassbox._linear": {
        "linear_regression": "LinearRegression",
        "logistic_regression": "LogisticRegression",
    },
    "glassbox._sparse": {
        "sparse_linear_regression": "SparseLinearRegression",
        "sparse_logistic_regression": "SparseLogisticRegression",
    },
    "glassbox._naive_bayes": {"naive_bayes": "NaiveBayes"},
    "glassbox._rules.rule_classifiers": {
        "one_rule_classifier": "OneRuleClassifier",
        "rule_list_classifier": "RuleListClassifier",
        "rule_set_classifier": "RuleSetClassifier",
    },
    "glassbox._rules.rulefit": {
        "rulefit_classifier": "RuleFitClassifier",
        "rulefit_regressor": "RuleFitRegressor",
    },
    "glassbox._rules.trees": {
        "decision_tree_classifier": "DecisionTreeClassifier",
        "decision_tree_regressor": "DecisionTreeRegressor",
    },
    "glassbox._boosting.estimators": {
        "explainable_boosting_classifier": "ExplainableBoostingClassifier",
        "explainable_boosting_regressor": "ExplainableBoostingRegressor",
    },
    # What those have learned
    "glassbox._boosting.shapes": {"shapes": "Shapes", "shape": "Shape", "bins": "FeatureBins"},
    "_regression.design": {"design": "DesignInfo", "design_term": "DesignTerm"},
    "_results.rules": {"condition": "Condition", "rule": "Rule"},
    "_results.surrogate_tree": {"tree_node": "TreeNode"},
    "glassbox._coefficients": {"coefficients": "Coefficients"},
    "glassbox._likelihoods": {
        "likelihoods": "Likelihoods",
        "categorical_likelihood": "CategoricalLikelihood",
        "gaussian_likelihood": "GaussianLikelihood",
    },
    "glassbox._rules.results": {"term": "Term", "linear_term": "LinearTerm"},
    "glassbox._sparse_results": {"penalty_path": "PenaltyPath"},
}

CLASSES = {
    kind: f"whyfast.{module}:{name}"
    for module, classes in _MODULES.items()
    for kind, name in classes.items()
}

DROPPED_FIELDS = {"column": ("dtype",)}
"""A table library's dtype serves only to call an original model, and a file has none."""
