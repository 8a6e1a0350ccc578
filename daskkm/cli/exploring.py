"""The commands that show data or a model: inspect and report."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from daskkm.cli import options
from daskkm.cli.jobs import job, read, say_written


def inspect(
    data: options.Data,
    as_json: options.AsJson = False,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    cluster: options.Cluster = None,
) -> None:
    """Show a table's rows, columns, types, nulls and ranges, and propose features."""
    from daskkm.apply import inspection
    from daskkm.views import json_output, sheets, terminal

    with job(workers, scheduler, cluster) as watcher, watcher.counting_tasks("Reading"):
        found = inspection.inspect(data)
    if as_json:
        json_output.show_json(asdict(found))
    else:
        terminal.show(sheets.inspection_sheet(found))


def report(
    model_file: options.ModelFile,
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="The HTML page.")] = Path(
        "report.html"
    ),
    data: Annotated[
        list[str] | None,
        Option("--data", metavar="DATA", help="Rows to plot and take exemplars from. May be repeated."),
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="A,B", help="Columns to show with the exemplars.")
    ] = None,
    where: options.Where = None,
    missing: options.MissingLater = None,
    memory_limit: options.MemoryLimit = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    cluster: options.Cluster = None,
) -> None:
    """Write a model's tables and plots as one HTML page."""
    from daskkm.apply.preview import preview_with_exemplars
    from daskkm.model.file import load_model
    from daskkm.views.report import check_report_path, write_report

    if (keep or where) and not data:
        raise ValueError("--keep and --where apply to rows, so they need --data DATA.")
    model = load_model(model_file).with_missing(missing)
    source = model.match(read(data, where), keep=options.names(keep)) if data else None
    check_report_path(output)
    with job(workers, scheduler, cluster) as watcher:
        watcher.phase("Drawing the report")
        write_report(model, output, preview_with_exemplars(model, source, memory_limit) if source else None)
    say_written(report=output)
