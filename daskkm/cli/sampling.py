"""The command that draws a balanced sample."""

from pathlib import Path
from typing import Annotated

from typer import Option

from daskkm.cli import options
from daskkm.cli.jobs import job, read
from daskkm.views.text import counted, printable

_SAMPLE_KEY = b"daskkm.sample"  # in the metadata of the files that may be replaced


def sample(
    model_file: options.ModelFile,
    data: options.Data,
    n: Annotated[int, Option("-n", help="The rows to draw from each cluster.")],
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="The Parquet file to write.")],
    keep: options.Keep = None,
    where: options.Where = None,
    seed: Annotated[int | None, Option(help="Default: the model's.")] = None,
    missing: options.MissingLater = None,
    memory_limit: options.MemoryLimit = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    cluster: options.Cluster = None,
) -> None:
    """Draw the same number of rows from each cluster."""
    import pyarrow.parquet as pq

    from daskkm.apply.exemplars import draw_sample
    from daskkm.io.files.atomic import check_replaceable, replacing
    from daskkm.io.files.local import resolved
    from daskkm.model.file import has_key, load_model
    from daskkm.solvers.fit import seed_of
    from daskkm.views.tables import exemplar_table

    model = load_model(model_file).with_missing(missing)
    source = model.match(read(data, where), keep=options.kept(keep))
    seed = seed_of(model.seed if seed is None else seed)
    check_replaceable(output, "an earlier sample", lambda path: has_key(path, _SAMPLE_KEY))
    listings = (listing for listing in source.underlying().listings if not listing.storage.remote)
    is_input = output.expanduser().resolve() in {Path(file).resolve() for file in source.files}
    if is_input or any(listing.would_include(resolved(str(output.expanduser()))) for listing in listings):
        raise ValueError(f"{output} would be part of the input. Write the sample elsewhere.")
    with job(workers, scheduler, cluster) as watcher, watcher.counting_tasks("Sampling"):
        table = exemplar_table(model, draw_sample(model, source, n, seed, memory_limit))
    with replacing(output) as file:
        pq.write_table(table.replace_schema_metadata({_SAMPLE_KEY: f"seed {seed}"}), file)
    print(printable(f"Wrote {counted(len(table), 'row')} to {output}"))
