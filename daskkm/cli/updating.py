"""The commands that carry a saved model on: partial-fit, rename and reorder."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from daskkm.cli import options
from daskkm.cli.jobs import job, read, say_written

if TYPE_CHECKING:
    from daskkm.model.fitted import Model

Output = Annotated[
    Path, Option("-o", "--output", metavar="FILE", help="Save the new model here. It may be MODEL itself.")
]


def partial_fit(
    model_file: options.ModelFile,
    data: options.Data,
    output: Output,
    where: options.Where = None,
    weight: options.Weight = None,
    missing: options.MissingLater = None,
    memory_limit: options.MemoryLimit = None,
    as_json: options.AsJson = False,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    cluster: options.Cluster = None,
) -> None:
    """Fold a batch of rows into a saved model."""
    from daskkm.model.file import check_model_path, load_model
    from daskkm.solvers.folding import fold_in

    saved = load_model(model_file)
    model = saved.with_missing(missing)  # for this batch alone
    source = model.match(read(data, where), weight=weight)
    check_model_path(output)
    with job(workers, scheduler, cluster) as watcher:
        watcher.phase("Folding in")
        model = fold_in(model, source, memory_limit).with_missing(saved.space.missing)
    _save_and_show(model, output, as_json)


def rename(
    model_file: options.ModelFile,
    names: Annotated[
        list[str],
        Argument(metavar="CLUSTER=NAME...", help="A cluster's number or present name, and its new name."),
    ],
    output: Output,
    as_json: options.AsJson = False,
) -> None:
    """Name a model's clusters."""
    from daskkm.model.editing import renamed
    from daskkm.model.file import load_model

    if unclear := [text for text in names if "=" not in text]:
        raise ValueError(f"Give each name with its cluster, as in 0=commuters; got {unclear[0]!r}.")
    given = {_cluster(cluster): name or None for cluster, name in (text.split("=", 1) for text in names)}
    _save_and_show(renamed(load_model(model_file), given), output, as_json)


def reorder(
    model_file: options.ModelFile,
    by: Annotated[
        str, Argument(metavar="BY", help='A feature, "size", or the clusters in their new order: 2,0,1.')
    ],
    output: Output,
    descending: Annotated[bool, Option("--descending", help="The greatest comes first.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Number a model's clusters anew."""
    from daskkm.model.editing import order_by
    from daskkm.model.file import load_model

    model = load_model(model_file)
    is_list = "," in by and by not in (*model.schema.titles, *model.schema.names)
    order = order_by(model, list(map(_cluster, options.names([by]))) if is_list else by, descending)
    _save_and_show(model.reordered(order), output, as_json)


def _cluster(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _save_and_show(model: "Model", output: Path, as_json: bool) -> None:
    from daskkm.model.file import save_model
    from daskkm.views import json_output, sheets, terminal

    save_model(model, output)
    if as_json:
        json_output.show_json(json_output.model_json(model))
    else:
        terminal.show(sheets.model_sheet(model, sheets.TERMINAL_ROWS))
        say_written(model=output)
