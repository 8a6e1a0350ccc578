"""Suites that time every public call on awkward shapes, to find the worst gap."""

import tempfile
import warnings
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.data import Case
from benchmarks.harness import best_of, in_process, local_client

_SHAPES = [
    (100, 3, 7),
    (10_000, 100, 7),
    (300_000, 3, 1000),
    (1_000_000, 3, 7),
    (300_000, 100, 7),
    (50_000, 100, 1000),
]
_MIDDLING = Case("overlapping", 1_000_000, 20, 30)


def _print_row(title: str, cells: Iterable[str], width: int) -> None:
    print(f"{title:<60}" + "".join(f"{cell:>{width}}" for cell in cells), flush=True)


def _on_array(library: str, case: Case, dtype: str, variant: str) -> list[float]:
    """scikit-learn scales and normalises in a pipeline."""
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import Normalizer, StandardScaler

    warnings.simplefilter("ignore")
    rows = np.concatenate(list(case.blocks()))
    rows = ((rows - rows.min()) * (255 / np.ptp(rows))).astype(dtype)
    weights = {"sample_weight": np.random.default_rng(0).random(len(rows))} if variant == "weighted" else {}
    model = import_module(library).KMeans(case.k, random_state=0)
    if variant in ("scaled", "cosine") and library == "daskkm":
        model.set_params(**{"scaled": {"scale": "standard"}, "cosine": {"metric": "cosine"}}[variant])
    elif variant in ("scaled", "cosine"):
        model = make_pipeline({"scaled": StandardScaler, "cosine": Normalizer}[variant](), model)
    few = rows[: 10**8 // case.k]
    return [
        best_of(2 if rows.size * case.k > 10**8 else 5, lambda: model.fit(rows, **weights)),
        best_of(5, lambda: model.predict(rows)),
        best_of(5, lambda: model.transform(few)),
        best_of(5, lambda: model.score(rows)),
    ]


def arrays() -> None:
    """fit, predict, transform and score on arrays of awkward shapes and other types, against scikit-learn."""
    cases = [(Case("overlapping", *shape), "float32", "") for shape in _SHAPES]
    cases += [(_MIDDLING, dtype, "") for dtype in ("float64", "uint8")]
    cases += [(_MIDDLING, "float32", variant) for variant in ("weighted", "scaled", "cosine")]
    _print_row("", ["fit", "predict", "transform", "score"], 20)
    for case, dtype, variant in cases:
        ours, theirs = (
            in_process(_on_array, library, case, dtype, variant) for library in ("daskkm", "sklearn.cluster")
        )
        cells = (f"{own * 1000:.1f} ms {peer / own:5.1f}×" for own, peer in zip(ours, theirs, strict=True))
        _print_row(f"{case}, {dtype} {variant}", cells, 20)


def _on_file(case: Case, n_workers: int) -> dict[str, float]:
    import daskkm

    warnings.simplefilter("ignore")
    model, path = daskkm.KMeans(case.k, random_state=0), case.path
    with tempfile.TemporaryDirectory() as folder, local_client(n_workers) if n_workers else nullcontext():
        calls: dict[str, Callable[[], Any]] = {
            "fit": lambda: model.fit(path),
            "predict": lambda: model.predict(path).max().compute(),
            "transform": lambda: model.transform(path).max().compute(),
            "score": lambda: model.score(path),
            "write_labels": lambda: model.write_labels(path, f"{folder}/labels", overwrite=True),
            "exemplars": lambda: model.exemplars(path),
            "report": lambda: model.report(f"{folder}/report.html"),
            "select_k": lambda: daskkm.select_k(path, [case.k - 2, case.k, case.k + 2], random_state=0),
        }
        return {name: best_of(2, call) for name, call in calls.items()}


def files() -> None:
    """Every call on Parquet, from 100 rows to 100 million, on threads and on two workers. In seconds."""
    shapes = [(100, 3, 7), (100_000_000, 3, 7), (1_000_000, 100, 7), (300_000, 100, 1000)]
    for number, (shape, n_workers) in enumerate((shape, n) for shape in shapes for n in (0, 2)):
        seconds = in_process(_on_file, case := Case("overlapping", *shape), n_workers)
        if not number:
            _print_row("", seconds, 13)
        _print_row(
            f"{case}, {'workers' if n_workers else 'threads'}", map("{:.3f}".format, seconds.values()), 13
        )
