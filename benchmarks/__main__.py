"""One command for all suites."""

import argparse
import inspect
import os
from pathlib import Path

from benchmarks import (
    calls,
    census,
    describing,
    interfaces,
    one_feature,
    outputs,
    peers,
    raw_tables,
    scale,
    scaling,
    sizes,
    sources,
    sparse,
    trees,
    updating,
)
from benchmarks.harness import Job

SUITES = {
    suite.__name__.replace("_", "-"): suite
    for suite in (
        peers.exact,
        peers.tabular,
        peers.small,
        peers.quality,
        census.census,
        one_feature.one_feature,
        raw_tables.raw_tables,
        sources.sources,
        sparse.sparse,
        sparse.sparse_peer,
        sparse.sparse_tables,
        sparse.hashed,
        peers.distributed,
        peers.embeddings,
        peers.huge_embeddings,
        interfaces.labels,
        interfaces.select_k,
        interfaces.start_up,
        updating.batches,
        updating.refresh,
        outputs.n_nearest,
        outputs.partitions,
        describing.drift,
        describing.summaries,
        sizes.sizes,
        trees.trees,
        trees.million_leaves,
        calls.arrays,
        calls.files,
        scale.memory,
        scale.collections,
        scale.passes,
        scale.faults,
        scale.workers,
        scaling.scaling,
        scaling.many_centers,
    )
}


def main() -> None:
    listing = "\n".join(f"  {name:<16} {suite.__doc__}" for name, suite in SUITES.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks", epilog=f"suites:\n{listing}", formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="default: exact tabular small")
    parser.add_argument(
        "--data", type=Path, help="a folder with the public data sets (see docs/benchmarks.md)"
    )
    parser.add_argument("--seeds", type=int, help="runs of each tool")
    parser.add_argument(
        "--jobs",
        help="of census, one-feature, scaling and the sparse suites: a regular expression that picks them",
    )
    parser.add_argument("--workers", type=int, nargs="+", help="of scaling: the numbers of workers")
    parser.add_argument("--file", type=Path, help="compare default fits on this Parquet file instead")
    parser.add_argument("--columns", type=lambda text: text.split(","), help="of --file")
    parser.add_argument("-k", type=int, default=8, help="for --file")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite is called {', '.join(unknown)}")
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # They would hold the peers' BLAS back.
        os.environ.pop(name, None)

    if arguments.file:
        job = Job(arguments.file.name, arguments.file, arguments.k, arguments.columns)
        peers.default_fit(job, arguments.seeds or 3)
        return
    for name in arguments.suites or ["exact", "tabular", "small"]:
        print(f"\n# {name}: {SUITES[name].__doc__}", flush=True)
        options = {"data": arguments.data, "n_seeds": arguments.seeds, "jobs": arguments.jobs}
        options["workers"] = arguments.workers
        wanted = inspect.signature(SUITES[name]).parameters
        SUITES[name](**{key: value for key, value in options.items() if key in wanted and value})


if __name__ == "__main__":
    main()
