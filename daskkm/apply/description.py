"""All that `daskkm describe` and the report tell of some rows, gathered here so that views only draw it."""

import os
from datetime import date
from functools import partial
from typing import NamedTuple

from daskkm.apply.column_tallies import Numbers
from daskkm.apply.drift import Comparison, compare, tolerant
from daskkm.apply.drift_tally import drift_question
from daskkm.apply.preview import Preview, preview_with_exemplars
from daskkm.apply.summary import Columns, Summary, described_columns, summarize
from daskkm.engine.memory import MemoryLimit
from daskkm.io.columns.kinds import PERIODS
from daskkm.io.source import Source
from daskkm.model.fitted import Model


class Description(NamedTuple):
    summary: Summary | None  # None if the model's own figures tell as much
    drift: Comparison | None
    preview: Preview
    times: Numbers | None  # the first column of dates or timestamps, which tells the period of the data
    modified: date | None  # the day that local files last changed


def describe(
    model: Model, source: Source, columns: Columns, limit: MemoryLimit, with_drift: bool = True
) -> tuple[Summary, Comparison | None]:
    """Both from one pass. A model that was made from centres alone has nothing to drift from."""
    if not (with_drift and model.n_rows):
        return summarize(model, source, columns, limit)[0], None
    summary, (tally,) = summarize(model, source, columns, limit, [drift_question(model)])
    return summary, compare(model, tally)


def describe_for_report(
    model: Model, source: Source, columns: Columns, limit: MemoryLimit, with_drift: bool
) -> Description:
    model = tolerant(model) if with_drift else model
    preview, modified = partial(preview_with_exemplars, model, source, limit), _modified(source)
    asked = {feature.column: feature.kind for feature in described_columns(model, source, columns)}
    times = _time_columns(model, source, asked)
    wanted = asked | dict.fromkeys(times[:1], "number")
    if not (wanted or with_drift):
        return Description(None, None, preview(), None, modified)
    summary, drift = describe(model, source, wanted, limit, with_drift)
    period = next((c for c in summary.columns if isinstance(c, Numbers) and c.feature.column in times), None)
    summary = summary._replace(columns=summary.columns[: len(asked)])
    return Description(summary, drift, preview(), period, modified)


def _time_columns(model: Model, source: Source, asked: dict[str, str]) -> list[str]:
    encoded = [f.column for f in model.schema.features if f.time or f.kind in PERIODS]
    features = described_columns(model, source, dict.fromkeys(encoded) | asked)
    return [feature.column for feature in features if feature.time in ("timestamp", "date")]


def _modified(source: Source) -> date | None:
    files = [file for listing in source.underlying().listings for file in listing.files]
    if not files or any(file.storage.remote for file in files):
        return None
    return date.fromtimestamp(max(os.path.getmtime(file.path) for file in files))
