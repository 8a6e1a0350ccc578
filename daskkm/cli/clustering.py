"""The commands that cluster or label data: fit, predict and select-k."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from daskkm.cli import options
from daskkm.cli.jobs import check_apart, fit_settings, job, read, say_written
from daskkm.cli.options import kept, parse_feature_weights, parse_features, parse_ks, parse_size
from daskkm.io.files.urls import redact
from daskkm.model.settings import DEFAULT_CRITERION, DEFAULT_TOL, Settings
from daskkm.views.text import counted, printable


def fit(
    data: options.Data,
    n_clusters: Annotated[
        int | None,
        Option("-k", "--n-clusters", help="The number of clusters. Required, unless --init is a model."),
    ] = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Save the model here.")
    ] = None,
    columns: options.Columns = None,
    features: options.Features = None,
    feature_weights: options.FeatureWeights = None,
    where: options.Where = None,
    weight: options.Weight = None,
    init: Annotated[
        str,
        Option(
            metavar="auto|k-means++|random|diagonal|MODEL", help="How to start. A model's file refreshes it."
        ),
    ] = "auto",
    branching: Annotated[
        str | None, Option(metavar="auto|N", help="Grow a tree of k leaves, with up to N children a node.")
    ] = None,
    min_size: options.MinSize = None,
    max_size: options.MaxSize = None,
    n_init: Annotated[int | None, Option(help="Restarts; the lowest inertia wins.")] = None,
    max_iter: options.MaxIter = 300,
    tol: options.Tol = DEFAULT_TOL,
    metric: options.Metric = "euclidean",
    scale: options.Scale = None,
    missing: options.Missing = "error",
    outliers: options.Outliers = "keep",
    memory_limit: options.MemoryLimit = None,
    checkpoint: options.Checkpoint = None,
    seed: options.Seed = None,
    terms: Annotated[
        Path | None, Option(metavar="FILE", help="The names of a sparse matrix's columns, one a line.")
    ] = None,
    labels: Annotated[str | None, Option(metavar="DIR", help="Also write each row's label here.")] = None,
    keep: options.Keep = None,
    prefix: options.Prefix = "",
    n_nearest: options.NNearest = None,
    partition_by_cluster: options.PartitionByCluster = False,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    cluster: options.Cluster = None,
) -> None:
    """Find k clusters in the data."""
    settings = fit_settings(
        n_clusters, init, n_init="auto" if n_init is None else n_init, max_iter=max_iter, tol=tol,
        metric=metric, scale=scale, missing=missing, outliers=outliers, memory_limit=memory_limit,
        checkpoint=checkpoint, random_state=seed,
        features=parse_features(features), feature_weights=parse_feature_weights(feature_weights),
        min_size=parse_size("--min-size", min_size), max_size=parse_size("--max-size", max_size),
        branching=int(branching) if branching and branching.isdecimal() else branching,
    )  # fmt: skip
    from daskkm.apply.label_columns import LabelOptions
    from daskkm.apply.labels import check_destination, write_labels
    from daskkm.apply.ranking import check_n_nearest
    from daskkm.io.opening import open_source
    from daskkm.model.file import check_model_path, save_model
    from daskkm.model.terms import checked_terms
    from daskkm.solvers import fit as solver
    from daskkm.solvers.learning import open_features
    from daskkm.solvers.trees.fit import fit_tree
    from daskkm.views import json_output, sheets, terminal

    check_apart(output=output, labels=labels, checkpoint=checkpoint)
    source = open_features(read(data, where, columns), settings, weight)
    names = (
        checked_terms(source.schema, terms.read_text("utf-8-sig").removesuffix("\n").split("\n"))
        if terms
        else None
    )
    if output:
        check_model_path(output)
    layout = LabelOptions(prefix, keep == ["all"], n_nearest, partition_by_cluster)
    is_fenced = settings.outliers == "exclude"
    if n_nearest:
        check_n_nearest(n_nearest, settings.n_clusters)
    if labels:
        check_destination(open_source(source, keep=kept(keep)), labels, overwrite, is_fenced, options=layout)
    elif keep or layout != LabelOptions():
        raise ValueError(
            "Each of --keep, --prefix, --n-nearest and --partition-by-cluster needs --labels DIR."
        )
    with job(workers, scheduler, cluster, tol) as watcher:
        model = (fit_tree if settings.branching else solver.fit)(source, settings, watcher).model
        model = replace(model, terms=names or model.terms)
        if output:
            save_model(model, output)
        if labels:
            with watcher.counting_tasks("Writing labels"):
                write_labels(
                    model,
                    model.match(source, keep=kept(keep)),
                    labels,
                    layout,
                    overwrite=overwrite,
                    memory_limit=memory_limit,
                )
    if as_json:
        json_output.show_json(json_output.model_json(model))
    else:
        terminal.show(sheets.model_sheet(model, sheets.TERMINAL_ROWS))
        say_written(model=output, labels=labels)


def predict(
    model_file: options.ModelFile,
    data: options.Data,
    output: Annotated[str, Option("-o", "--output", metavar="DIR", help="The folder for the label files.")],
    keep: options.Keep = None,
    prefix: options.Prefix = "",
    n_nearest: options.NNearest = None,
    partition_by_cluster: options.PartitionByCluster = False,
    where: options.Where = None,
    missing: options.MissingLater = None,
    memory_limit: options.MemoryLimit = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    cluster: options.Cluster = None,
) -> None:
    """Label data with a saved model."""
    from daskkm.apply.label_columns import LabelOptions
    from daskkm.apply.labels import check_destination, write_labels
    from daskkm.model.file import load_model
    from daskkm.views import json_output

    model = load_model(model_file).with_missing(missing)
    layout = LabelOptions(prefix, keep == ["all"], n_nearest, partition_by_cluster)
    source = model.match(read(data, where), keep=kept(keep))
    check_destination(source, output, overwrite, model.space.fence is not None, options=layout)
    with job(workers, scheduler, cluster) as watcher, watcher.counting_tasks("Writing labels"):
        written = write_labels(model, source, output, layout, overwrite=overwrite, memory_limit=memory_limit)
    if as_json:
        json_output.show_json(written._asdict() | {"labels": redact(output)})
    else:
        print(printable(f"Wrote {counted(written.n_rows, 'label')} to {redact(output)}"))
        if written.n_missing:
            print(f"No cluster for {counted(written.n_missing, 'row')} with a missing value")
        if written.n_outliers:
            print(f"Flagged {counted(written.n_outliers, 'row')} beyond the outlier fence")


def select_k(
    data: options.Data,
    ks: Annotated[
        str, Option("-k", metavar="2:20", help="FIRST:LAST[:STEP], both ends included, or a list: 4,8,16.")
    ] = "2:20",
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Save the best model here.")
    ] = None,
    criterion: Annotated[
        str, Option(help="calinski_harabasz, silhouette or davies_bouldin.")
    ] = DEFAULT_CRITERION,
    columns: options.Columns = None,
    features: options.Features = None,
    feature_weights: options.FeatureWeights = None,
    where: options.Where = None,
    weight: options.Weight = None,
    max_iter: options.MaxIter = 300,
    tol: options.Tol = DEFAULT_TOL,
    metric: options.Metric = "euclidean",
    scale: options.Scale = None,
    missing: options.Missing = "error",
    outliers: options.Outliers = "keep",
    memory_limit: options.MemoryLimit = None,
    checkpoint: options.Checkpoint = None,
    seed: options.Seed = None,
    as_json: options.AsJson = False,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    cluster: options.Cluster = None,
) -> None:
    """Score a range of k, and pick the best."""
    settings = Settings(
        2, "auto", "auto", max_iter, tol, metric, scale, missing, outliers, memory_limit, checkpoint, seed,
        parse_features(features), parse_feature_weights(feature_weights),
    )  # fmt: skip
    from daskkm.model.file import check_model_path, save_model
    from daskkm.solvers.choosing_k.choice import choose_k
    from daskkm.solvers.learning import open_features
    from daskkm.views import json_output, sheets, terminal

    check_apart(output=output, checkpoint=checkpoint)
    candidates, source = parse_ks(ks), open_features(read(data, where, columns), settings, weight)
    if output:
        check_model_path(output)
    with job(workers, scheduler, cluster, tol) as watcher:
        choice = choose_k(source, candidates, criterion, settings, watcher)
    if output:
        save_model(choice.model, output)
    if as_json:
        json_output.show_json(json_output.choice_json(choice))
    else:
        terminal.show(sheets.choice_sheet(choice), sheets.model_sheet(choice.model, sheets.TERMINAL_ROWS))
        say_written(model=output)
