"""`MaskingExplainer`, the base class of the model-agnostic explainers."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from whyfast._base.job import open_job
from whyfast._base.validation import check_int, check_seed, format_list
from whyfast._models.consistency import allowing_random_models
from whyfast._models.outputs import choose_output
from whyfast._models.registry import get_adapter
from whyfast.compat.shap import links
from whyfast.compat.shap._algorithms.bounded_cost import SHAP_BACKGROUND_ROWS, log_sampling
from whyfast.compat.shap._explanation import Explanation
from whyfast.compat.shap._nesting import stack_rows
from whyfast.compat.shap.explainers._explainer import Explainer
from whyfast.compat.shap.explainers._mask_game import MaskGame, select_outputs
from whyfast.compat.shap.explainers._messages import in_shap_terms
from whyfast.compat.shap.explainers._request import Request
from whyfast.compat.shap.explainers._rows import InputRows, ShapArrays, squeeze_output
from whyfast.compat.shap.explainers._table_game import TableGame
from whyfast.compat.shap.maskers import Image, Independent, Partition
from whyfast.compat.shap.maskers._masker import masker_attribute
from whyfast.compat.shap.models import Model
from whyfast.compat.shap.utils._general import is_frame, sample
from whyfast.errors import InputError, InputTypeError

_MIN_CUT_ROWS = 2048
"""A background of up to this many rows is always predicted whole."""


class _CallOptions(NamedTuple):
    """The options of a call that do not change the values."""

    main_effects: bool = False
    error_bounds: bool = False
    batch_size: Any = "auto"
    outputs: Any = None
    silent: bool = False
    check_additivity: bool = True


class MaskingExplainer(Explainer):
    """An explainer of any function. Options of `__call__` may be given here, as its defaults.

    With a background table it also takes an estimator, on the scale that `whyfast.shapley` uses.
    """

    _options: tuple[str, ...] = ("max_evals",)
    _is_chosen = True
    """False if `Explainer` chose this algorithm, and not the program."""

    _output: str | None = None
    """The native name of an estimator's output; None for a function."""

    _cut: tuple[Any, TableGame] | None = None
    """The latest game on a sample of the background, after the settings that it was made for."""

    def __init__(
        self,
        model: Any,
        masker: Any,
        link: Callable[[Any], Any] | None = links.identity,
        feature_names: Any = None,
        linearize_link: bool = True,
        seed: int | None = None,
        output_names: Any = None,
        **kwargs: Any,
    ) -> None:
        algorithm = "partition" if "fixed_context" in self._options else "auto"
        link = links.identity if link is None else link
        super().__init__(
            model, masker, link, algorithm, output_names, feature_names, linearize_link, seed
        )
        if self.masker is None:
            raise InputError(
                "For a function, masker cannot be None: pass a background or a masker."
            )
        if callable(self.model):
            self.model = self.model if isinstance(self.model, Model) else Model(self.model)
        elif type(self.masker) in (Independent, Partition):
            adapter = get_adapter(self.model)[0]
            self._output = choose_output(adapter, None, additive=link is links.identity)
        else:
            raise InputTypeError("model must be a function, such as an estimator's predict.")
        self.expected_value: Any = None
        self._defaults = self._check_options(kwargs)

    @in_shap_terms(background="masker")
    @allowing_random_models()
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Explain the inputs. A model of several arguments gets a list of `Explanation` objects.

        Every explainer takes `max_evals`, `main_effects`, `error_bounds`, `batch_size`, `outputs`
        and `silent`.
        """
        started, options = time.perf_counter(), self._defaults | self._check_options(kwargs)
        extras = _CallOptions(**{x: options.pop(x) for x in _CallOptions._fields if x in options})
        size = None if extras.batch_size == "auto" else check_int("batch_size", extras.batch_size)
        masks = options.pop("max_evals", "auto")
        masks = None if masks in ("auto", None) else check_int("max_evals", masks)
        request = self._request(masks, **options)
        request = replace(request, seed=check_seed(self.seed or 0), silent=extras.silent)
        is_table = type(self.masker) in (Independent, Partition) and len(args) == 1
        explain = self._explain_table if is_table else self._explain_inputs
        explanations = explain(args, request, extras._replace(batch_size=size))
        for explanation in explanations:
            explanation.compute_time = time.perf_counter() - started
        return explanations[0] if len(explanations) == 1 else explanations

    def _request(self, masks: int | None, **options: Any) -> Request:
        """Translate `max_evals` and the explainer's own options to a `Request`."""
        raise NotImplementedError

    def _check_options(self, options: dict[str, Any]) -> dict[str, Any]:
        if unknown := set(options) - {*self._options, *_CallOptions._fields}:
            raise InputTypeError(
                f"{type(self).__name__} has no option {format_list(sorted(unknown))}."
            )
        return options

    @property
    def _is_large(self) -> bool:
        """Whether shap would cut the background, though the program did not ask for that."""
        is_table = type(self.masker) in (Independent, Partition) and self.masker.max_samples is None
        return is_table and self.masker.shape[0] > SHAP_BACKGROUND_ROWS

    def _table_game(self, model: Any, table: Any, *, exact: bool) -> TableGame:
        count = table.shape[0]
        return TableGame(
            model,
            table,
            link=self.link,
            linearise=self.linearize_link,
            rows_per_mask=SHAP_BACKGROUND_ROWS if self._is_large and not exact else count,
            output=self._output,
        )

    @cached_property
    def _games(self) -> dict[bool, TableGame]:
        table = self.masker.table
        return {exact: self._table_game(self.model, table, exact=exact) for exact in (False, True)}

    def _affordable_rows(self, request: Request, n_rows: int) -> int | None:
        """Return how many background rows to keep, if all would cost over half of shap's call."""
        count, width = self.masker.shape
        if not self._is_large or count <= _MIN_CUT_ROWS or not self._games[False].is_black_box:
            return None
        if request.interactions:
            return SHAP_BACKGROUND_ROWS
        if request.additive:  # A background row costs as much as an explained one.
            return max(n_rows, _MIN_CUT_ROWS // 4) if count > n_rows else None
        rows_in_shap = n_rows * min(request.masks, 2**width) * SHAP_BACKGROUND_ROWS
        return max(rows_in_shap // 6, _MIN_CUT_ROWS // 4) if 2 * count > rows_in_shap else None

    def _cut_game(self, kept: int, request: Request) -> TableGame:
        """Return the game on so many sampled rows. A loop of calls predicts them only once."""
        key = kept, request.seed, request.exact
        if self._cut is None or self._cut[0] != key:
            log_sampling(self.masker.shape[0], f"down to {kept}")
            table = sample(self.masker.table, kept, request.seed)
            self._cut = key, self._table_game(self.model, table, exact=request.exact)
        return self._cut[1]

    def _explain_table(
        self, args: tuple[Any, ...], request: Request, extras: _CallOptions
    ) -> list[Explanation]:
        game, clustering = self._games[request.exact], self.masker.clustering
        rows = InputRows.from_data(args[0], game.names)
        request = replace(request, may_sample=type(self.masker) is Independent and self._is_large)
        if kept := self._affordable_rows(request, 1 if rows.is_single else rows.given.shape[0]):
            game = self._cut_game(kept, request)
        if extras.batch_size is not None and self._output is None:
            size = extras.batch_size * min(self.masker.shape[0], SHAP_BACKGROUND_ROWS)
            table = sample(self.masker.table, kept, request.seed) if kept else self.masker.table
            game = self._table_game(_in_batches(self.model, size), table, exact=request.exact)
        if request.hierarchy is None and clustering is not None:
            request = replace(request, hierarchy=game.in_model_order(clustering))
        result = game.explain(rows, request)
        if kept and result.errors is not None:
            # The error of the sample's mean output bounds what the cut adds to a value's error.
            added = (result.values != 0) * game.output_spread / np.sqrt(kept)
            result = replace(result, errors=np.hypot(result.errors, added))
        arrays = {"values": result.values, "base_values": result.base_values}
        if extras.main_effects:
            arrays["main_effects"] = game.main_effects(rows)
        if extras.error_bounds or (self._is_large and result.is_sampled):
            arrays["error_std"] = np.array(result.errors)
        count, chosen = len(result.values), [np.arange(result.values.shape[-1])]
        if extras.outputs is not None:
            predictions = result.base_values + result.values.sum(axis=1)
            chosen = [select_outputs(extras.outputs, row) for row in predictions]
            for name, array in arrays.items():
                pairs = zip(array, chosen, strict=True)
                arrays[name] = np.array([row[..., outputs] for row, outputs in pairs])
        fields = {name: squeeze_output(array) for name, array in arrays.items()}
        if game.output_shape == (1,):
            fields["base_values"] = arrays["base_values"]
        names = rows.names or self.feature_names
        explanation = Explanation(
            data=np.atleast_2d(rows.data) if rows.is_single else rows.data,
            feature_names=_default_names(result.values.shape[1]) if names is None else names,
            output_names=self._output_names(chosen) if result.values.shape[-1] > 1 else None,
            clustering=None if clustering is None else np.tile(clustering, (count, 1, 1)),
            **fields,
        )
        return [explanation[0] if rows.is_single else explanation]

    def _explain_inputs(
        self, args: tuple[Any, ...], request: Request, extras: _CallOptions
    ) -> list[Explanation]:
        columns = [_as_inputs(arg) for arg in args]
        inputs, per_input, chosen = list(zip(*columns, strict=True)), [], []
        if not inputs:
            raise InputError("There are no inputs to explain.")
        progress = False if extras.silent else None
        with open_job(type(self).__name__, len(inputs), threads=None, progress=progress) as job:
            for row_args in inputs:
                game = MaskGame(self, row_args, extras.batch_size, extras.outputs)
                silent = replace(request, silent=True)
                per_input.append(self._explain_input(game, row_args, silent, extras))
                chosen.append(game.outputs)
                job.advance(1)
        explanations = []
        for i, arg in enumerate(args):
            fields = {x: stack_rows([row[i][x] for row in per_input]) for x in per_input[0][i]}
            names = [masker_attribute(self.masker, "feature_names", row) for row in inputs]
            if callable(getattr(self.masker, "feature_names", None)):
                names = [per_argument[i] for per_argument in names]
            elif is_frame(arg) or self.feature_names is None:
                shape = np.shape(per_input[0][i]["data"]) or (0,)
                names = list(arg.columns) if is_frame(arg) else _default_names(shape[0])
            else:
                names = self.feature_names if len(args) == 1 else self.feature_names[i]
            outputs = self._output_names(chosen) if game.has_outputs else None
            explanations.append(Explanation(feature_names=names, output_names=outputs, **fields))
        return explanations

    def _explain_input(
        self, game: MaskGame, args: tuple[Any, ...], request: Request, extras: _CallOptions
    ) -> list[dict[str, Any]]:
        """Explain one input, and return the `Explanation` fields of each argument."""
        if request.hierarchy is None and game.clustering is not None:
            request = replace(request, hierarchy=game.clustering, refined=not request.exact)
        width = game.nobody.size
        explainer = request.explainer(game, game.nobody, None, 1)
        result = ShapArrays.from_result(explainer(np.ones((1, width))))
        arrays = {"values": result.values[0]}
        if extras.error_bounds and result.errors is not None:
            arrays["error_std"] = result.errors[0]
        if extras.main_effects:
            arrays["main_effects"] = game(np.eye(width)) - result.base_values
        outputs = slice(None) if game.has_outputs else 0
        shared = {"base_values": result.base_values[0, outputs]}
        if game.clustering is not None and type(self.masker) is not Image:
            groups = np.zeros((len(game.clustering), len(game.outputs)))
            shared["clustering"] = game.clustering
            shared["hierarchical_values"] = np.vstack([result.values[0], groups])[:, outputs]
        split = {
            name: [array] if request.interactions else game.split_values(array)
            for name, array in arrays.items()
        }
        return [
            shared
            | {"data": data}
            | {name: per_argument[i][..., outputs] for name, per_argument in split.items()}
            for i, data in enumerate(masker_attribute(self.masker, "data_transform", args) or args)
        ]

    def _output_names(self, chosen: list[Any]) -> Any:
        """Return the names of the chosen outputs: for each row, if rows differ in them."""
        names = self.output_names
        names = getattr(self.model, "output_names", None) if names is None else names
        if names is None:
            names = [f"Output {i}" for i in range(max(outputs.max() for outputs in chosen) + 1)]
        per_row = np.asarray(names)[np.array(chosen)]
        return per_row[0] if (per_row == per_row[0]).all() else per_row


def _as_inputs(given: Any) -> Any:
    if isinstance(given, str):
        raise InputTypeError("Pass a list of texts, not one text.")
    if hasattr(given, "detach") or hasattr(given, "to_numpy"):
        return np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)
    return given["text"] if isinstance(given, dict) or hasattr(given, "column_names") else given


def _default_names(count: int) -> list[str]:
    return [f"Feature {i}" for i in range(count)]


def _in_batches(model: Model, size: int) -> Callable[[Any], Any]:
    return lambda X: np.concatenate([model(X[i : i + size]) for i in range(0, X.shape[0], size)])
