"""The commands that show data or a model: inspect, describe and report."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from daskkm.cli import options
from daskkm.cli.jobs import job, read, say_written

DRIFTED = 3  # the exit status

_Described = Annotated[
    list[str] | None,
    Option(metavar="A,B", help="Columns to describe for each cluster. For codes, write A=category."),
]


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


def describe(
    model_file: options.ModelFile,
    data: options.Data,
    columns: _Described = None,
    fail_on_drift: Annotated[
        bool, Option("--fail-on-drift", help=f"Exit with status {DRIFTED} if the data has drifted.")
    ] = False,
    where: options.Where = None,
    memory_limit: options.MemoryLimit = None,
    as_json: options.AsJson = False,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    cluster: options.Cluster = None,
) -> None:
    """Show a model's clusters as they fall on some data, and whether that has drifted."""
    from daskkm.apply import description
    from daskkm.apply.drift import check_comparable, tolerant
    from daskkm.model.file import load_model
    from daskkm.views import drift, json_output, summaries, terminal
    from daskkm.views.overview import Overview
    from daskkm.views.sheets import TERMINAL_ROWS

    model = tolerant(load_model(model_file))
    if fail_on_drift:
        check_comparable(model)
    source = model.match(read(data, where))
    with job(workers, scheduler, cluster) as watcher, watcher.counting_tasks("Describing"):
        summary, found = description.describe(model, source, _kinds(columns), memory_limit)
    overview = Overview(summary)
    if as_json:
        json_output.show_json(
            summaries.overview_json(overview) | {"drift": found and drift.drift_json(found)}
        )
    else:
        compared = [drift.drift_sheet(found, TERMINAL_ROWS)] if found else []
        terminal.show(*summaries.overview_sheets(overview, TERMINAL_ROWS), *compared)
    if fail_on_drift and found and found.findings:
        raise Exit(DRIFTED)


def report(
    model_file: options.ModelFile,
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="The HTML page.")] = Path(
        "report.html"
    ),
    data: Annotated[
        list[str] | None,
        Option("--data", metavar="DATA", help="Rows to describe, plot and check for drift. May be repeated."),
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="A,B", help="Columns to show with the exemplars.")
    ] = None,
    columns: _Described = None,
    title: Annotated[str | None, Option(help="The page's heading.")] = None,
    where: options.Where = None,
    missing: options.MissingLater = None,
    memory_limit: options.MemoryLimit = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    cluster: options.Cluster = None,
) -> None:
    """Write a model's tables and plots as one HTML page."""
    from daskkm.apply.description import describe_for_report
    from daskkm.model.file import load_model
    from daskkm.views.report import check_report_path, write_report

    if (keep or columns or where) and not data:
        raise ValueError("--keep, --columns and --where apply to rows, so they need --data DATA.")
    model = load_model(model_file).with_missing(missing)
    source = model.match(read(data, where), keep=options.kept(keep)) if data else None
    check_report_path(output)
    with job(workers, scheduler, cluster) as watcher:
        watcher.phase("Drawing the report")
        rows = describe_for_report(model, source, _kinds(columns), memory_limit, True) if source else None
        write_report(model, output, rows, title)
    say_written(report=output)


def _kinds(columns: list[str] | None) -> dict[str, str | None]:
    return options.parse_features(options.names(columns)) or {}
