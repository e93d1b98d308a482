"""The `whyfast` command. It imports the library only once a command runs, so help is instant."""

import datetime as dt
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from whyfast.errors import OutputError, WhyfastError

_EPILOG = """\b
MODEL is a .whyfast, .skops, XGBoost, LightGBM or CatBoost file, module:attribute,
or with --trust-pickle a pickle or joblib file. Several are explained as their mean.
DATA is a Parquet, Arrow or CSV file, or a folder of them.

\b
Exit codes: 0 done; 1 failed, as on a full disk; 2 bad arguments, data or model;
3 the output is in use or is another job's; 130 interrupted."""

Command = Callable[..., None]


class _ErrorHandlingGroup(click.Group):
    """Reports errors that a user can fix as one line and an exit code."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (WhyfastError, OSError, ImportError, MemoryError) as error:
            click.echo(f"Error: {str(error) or 'Out of memory.'}", err=True)
            code = 2 if isinstance(error, WhyfastError) else 1
            ctx.exit(3 if isinstance(error, OutputError) else code)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(130)


@click.group(
    cls=_ErrorHandlingGroup,
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="whyfast", prog_name="whyfast")
def main() -> None:
    """Explain machine-learning models on tables of any size."""


def _parse_delimiter(
    context: click.Context, option: click.Parameter, value: str | None
) -> str | None:
    return "\t" if value == r"\t" else value


def _command(function: Command) -> click.Command:
    """Register a command, with the arguments and options that all commands share."""
    command = main.command(epilog=_EPILOG)(function)
    command.params[:0] = [
        click.Argument(["model"], nargs=-1, required=True),
        click.Argument(["data"], type=Path),
    ]
    command.params += [
        click.Option(["--seed"], type=int, help="Seed of all sampling.  [default: 0]"),
        click.Option(["--threads"], type=int, help="Threads to use.  [default: all cores]"),
        click.Option(
            ["--delimiter"],
            metavar="CHAR",
            callback=_parse_delimiter,
            help="CSV: what separates cells; \\t for a tab.  [default: from the header]",
        ),
        click.Option(["--decimal"], metavar="CHAR", help="CSV: the decimal mark, '.' or ','."),
        click.Option(["--thousands"], metavar="CHAR", help="CSV: the mark that groups digits."),
        click.Option(["--skip-rows"], type=int, metavar="N", help="CSV: lines above the header."),
        click.Option(["--encoding"], metavar="NAME", help="CSV: such as cp1252.  [default: utf-8]"),
        click.Option(["--trust-pickle"], is_flag=True, help="Allow a model file that runs code."),
        click.Option(
            ["--progress/--no-progress"], default=None, help="Show a bar.  [default: in a terminal]"
        ),
    ]
    return command


def _split(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def _parse_range(text: str) -> tuple[str | None, str | None]:
    low, high = (end.strip() or None for end in text.split(":"))
    return low, high


def _parse_step(text: str) -> float | dt.timedelta:
    return dt.timedelta(days=float(text[:-1])) if text.endswith("d") else float(text)


def _parse_offset(context: click.Context, option: click.Parameter, value: str | None) -> Any:
    """Return a number, or the names of columns: one for each of the model's margins."""
    try:
        return None if value is None else float(value)
    except ValueError:
        return _split(str(value))


def _split_names(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> list[str]:
    return [name for value in values for name in _split(value)]


def _columns_option(flag: str, name: str, description: str) -> Callable[[Command], Command]:
    text = f"{description} Repeat it, or separate names by commas."
    return click.option(
        flag, name, multiple=True, metavar="COLUMN", callback=_split_names, help=text
    )


def _settings_option(
    flag: str, name: str, form: str, parse: Callable[[str], Any], description: str
) -> Callable[[Command], Command]:
    """Declare an option that is repeated as KEY=VALUE, and becomes a dict."""

    def to_dict(context: click.Context, option: click.Parameter, items: tuple[str, ...]) -> Any:
        settings = {}
        for item in items:
            try:
                key, text = map(str.strip, item.split("=", 1))
                if key in settings:
                    raise click.BadParameter(f"{key!r} is given twice.")
                settings[key] = parse(text)
            except (ValueError, OverflowError):
                raise click.BadParameter(f"{item!r} is not of the form {form}.") from None
        return settings or None

    text = f"{description} Repeat it for more."
    return click.option(flag, name, multiple=True, metavar=form, callback=to_dict, help=text)


def _scale_option(*more: str) -> Callable[[Command], Command]:
    choice = click.Choice(["raw", "probability", "prediction", *more])
    return click.option("--output", "--scale", "output", type=choice, help="The model's output.")


_target = click.option("--target", metavar="CLASS", help="The class or output to explain.")
_scale = _scale_option()
_offset = click.option(
    "--offset",
    metavar="COLUMN|NUMBER",
    callback=_parse_offset,
    help="What is added to each row's margin, such as the log of its exposure.",
)
_weight = click.option(
    "--weight", "sample_weight", metavar="COLUMN", help="The column of the rows' weights."
)
_groups = _settings_option(
    "--group", "groups", "NAME=COLUMN,...", _split, "Columns that are one feature."
)
_orders = _settings_option(
    "--order", "orders", "COLUMN=LEVEL,...", _split, "Levels, from least to greatest."
)
_fixed = _columns_option("--fixed", "fixed", "Columns that counterfactuals must not change.")
_names = _settings_option("--name", "names", "COLUMN=TEXT", str, "A column's display name.")
_class_names = _settings_option(
    "--class-name", "class_names", "CLASS=TEXT", str, "A class's display name."
)
_ignore = _columns_option("--ignore", "ignore", "Non-feature columns, for a model without names.")
_overwrite = click.option("--overwrite", is_flag=True, help="Replace the output file if it exists.")
_table_out = click.option(
    "--out", type=Path, metavar="FILE", help="Also write a .parquet table or a .png picture."
)


@_command
@click.option(
    "--out", required=True, type=Path, metavar="DIR", help="Folder for the Parquet output."
)
@click.option(
    "--method",
    type=click.Choice(["shapley", "lime", "anchors", "counterfactuals"]),
    default="shapley",
    show_default=True,
)
@click.option(
    "--background",
    type=Path,
    metavar="FILE",
    help="Reference rows. Only SHAP values of tree models need none.",
)
@_columns_option("--keep", "keep", "Columns to pass through, such as an id.")
@click.option(
    "--top", type=int, metavar="K", help="Write the K strongest reasons, not every feature."
)
@click.option(
    "--direction",
    type=click.Choice(["any", "up", "down"]),
    help="With --top: only reasons that raise, or lower, the output.",
)
@_settings_option("--name", "names", "FEATURE=TEXT", str, "With --top: a feature's display name.")
@_settings_option("--code", "codes", "FEATURE=CODE", str, "With --top: a feature's reason code.")
@_columns_option("--exclude", "exclude", "With --top: features that are never reasons.")
@_target
@_scale_option("rescaled_probability", "loss")
@click.option("--label", "y", metavar="COLUMN", help="With --output loss: the true outcomes.")
@_offset
@_groups
@click.option("--budget", type=int, help="Model rows for each explained row.")
@click.option("--tolerance", type=float, help="For sampled SHAP values: the relative error.")
@_columns_option("--categorical", "categorical", "Numeric columns that hold category codes.")
@click.option("--precision", type=float, help="For anchors: the precision to certify.")
@click.option(
    "--desired", metavar="CLASS|LOW:HIGH", help="For counterfactuals: the outcome to reach."
)
@_columns_option("--fixed", "fixed", "For counterfactuals: columns that must not change.")
@_columns_option("--mutable", "mutable", "The only columns that may change.")
@_columns_option("--increase", "increase", "Columns that may only increase.")
@_columns_option("--decrease", "decrease", "Columns that may only decrease.")
@_settings_option(
    "--range", "ranges", "COLUMN=LOW:HIGH", _parse_range, "Limits of a changed value."
)
@_settings_option(
    "--allowed", "allowed", "COLUMN=VALUE,...", _split, "The only values to change to."
)
@_settings_option(
    "--step", "steps", "COLUMN=SIZE", _parse_step, "The unit of a change; 7d for days."
)
@_orders
@_settings_option("--cost", "costs", "COLUMN=FACTOR", float, "The factor of a change's cost.")
@click.option("--sparsity", type=float, help="The cost of each changed feature.")
@click.option("--plausibility", type=float, help="The least plausibility of a change, 0 to 1.")
@click.option("--part-rows", type=int, help="Rows in each output file.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
def explain(**options: Any) -> None:
    """Explain every row of DATA into a Parquet data set.

    After a crash or an interrupt, the same command resumes.
    """
    from whyfast._batch import commands

    click.echo(commands.explain(**_without_unset(options)))


@_command
@click.option("--label", "y", required=True, metavar="COLUMN", help="The column of true outcomes.")
@click.option("--metric", help="A metric, such as r2 or roc_auc.")
@click.option("--repeats", type=int, default=5, show_default=True, help="Shuffles of each feature.")
@_groups
@_offset
@_weight
@_ignore
@_table_out
@_overwrite
def importance(**options: Any) -> None:
    """Rank the features by permutation feature importance."""
    from whyfast._batch import commands

    click.echo(commands.importance(**_without_unset(options)))


@_command
@_columns_option("--feature", "features", "Features to show.  [default: all]")
@click.option(
    "--method",
    type=click.Choice(["pdp", "ale"]),
    default="pdp",
    show_default=True,
    help="Partial dependence, or accumulated local effects.",
)
@_target
@_scale
@_offset
@_weight
@_ignore
@_table_out
@_overwrite
def effects(**options: Any) -> None:
    """Compute partial dependence or ALE: each feature's average effect on the output."""
    from whyfast._batch import commands

    click.echo(commands.effects(**_without_unset(options)))


@_command
@click.option("--out", required=True, type=Path, metavar="FILE", help="The HTML file to write.")
@click.option(
    "--label", "y", metavar="COLUMN", help="The column of true outcomes, to score the model."
)
@click.option("--title", help="The report's title.")
@click.option(
    "--reference", type=Path, metavar="FILE", help="Earlier rows, to show the shift from."
)
@_columns_option("--segment", "segments", "Columns to compare groups of rows by.")
@_settings_option("--direction", "directions", "COLUMN=up|down", str, "A direction to check.")
@_orders
@_fixed
@_names
@_class_names
@_target
@_scale
@_groups
@_offset
@_weight
@_ignore
@_overwrite
def report(**options: Any) -> None:
    """Write a self-contained HTML report on the model."""
    from whyfast._batch import commands

    click.echo(commands.report(**_without_unset(options)))


@_command
@click.option("--out", required=True, type=Path, metavar="FILE", help="The HTML file to write.")
@click.option(
    "--label", "y", metavar="COLUMN", help="The column of true outcomes, to show performance."
)
@click.option("--id", "ids", metavar="COLUMN", help="The column that rows are found by.")
@_columns_option("--segment", "segments", "Non-feature columns to filter by.")
@click.option("--title", help="The page's title.")
@click.option("--max-rows", type=int, help="The most rows in the page.  [default: 10,000]")
@_target
@_scale
@_groups
@_offset
@_weight
@click.option(
    "--desired", metavar="CLASS|LOW:HIGH", help="The outcome that counterfactuals aim at."
)
@_fixed
@_names
@_class_names
@_ignore
@_overwrite
def explore(**options: Any) -> None:
    """Write an interactive HTML page to explore the model by segment and by row."""
    from whyfast._batch import commands

    click.echo(commands.explore(**_without_unset(options)))


@_command
@click.option(
    "--reference", type=Path, metavar="FILE", help="The earlier rows, or another group's."
)
@click.option(
    "--reference-model",
    multiple=True,
    metavar="MODEL",
    help="The model that scored the reference. Repeat it for a mean of models.",
)
@click.option("--label", "y", metavar="COLUMN", help="The true outcomes, to explain the loss.")
@click.option("--threshold", type=float, help="The output above which a decision is positive.")
@click.option(
    "--changed",
    type=Path,
    metavar="FILE",
    help="Write the rows whose decision changed, as .parquet.",
)
@_columns_option("--keep", "keep", "Non-feature columns of DATA, which --changed passes through.")
@click.option(
    "--method",
    type=click.Choice(["auto", "exact", "sampled"]),
    help="All pairs of rows, or a few for each row.  [default: auto]",
)
@_target
@_scale
@_groups
@_offset
@_weight
@_table_out
@_overwrite
def shift(**options: Any) -> None:
    """Explain why the mean output on DATA differs from that on a reference.

    Neither has to fit in memory.
    """
    from whyfast._batch import shift_command

    click.echo(shift_command.shift(**_without_unset(options)))


def _without_unset(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None and value != []}
