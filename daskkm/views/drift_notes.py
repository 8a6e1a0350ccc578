"""What has drifted, in sentences that name the columns and the clusters."""

from collections import defaultdict

import numpy as np

from daskkm.apply.drift import Comparison, Finding
from daskkm.io.columns.schema import Feature
from daskkm.views.decoding import decoded, measure_texts
from daskkm.views.insights import as_distances
from daskkm.views.text import cluster_title, counted, label, numbers, percent

_MOST_NOTES, _MOST_VALUES = 8, 3  # of each kind, and unseen values in one
_OTHER_UNIT = 1.5  # A mean that changes by this factor may be in miles for kilometres.
_NEXT_TO_NONE = 0.05  # of the share that a cluster had, or for a mean, of its column's deviation
_CAUSES_FIRST = ("null", "outlier", "unseen", "category", "mean", "below", "above")


def drifted_columns(found: Comparison) -> list[str]:
    features = found.model.schema.features
    return list(dict.fromkeys(features[i].column for i in _by_feature(found)))


def drift_notes(found: Comparison) -> list[str]:
    """The columns come first, since they are the likely cause of the rest."""
    columns = [_feature_note(found, i, findings) for i, findings in _by_feature(found).items()]
    shares = sorted(
        (f for f in found.findings if f.kind == "share"),
        key=lambda f: (f.now > _NEXT_TO_NONE * f.then, -abs(f.now - f.then)),
    )
    return [
        *_first_of(columns, "feature"),
        *(_zero_note(finding) for finding in found.findings if finding.kind == "zero"),
        *_first_of([_share_note(found, finding) for finding in shares], "cluster"),
        *(_distance_note(found, finding) for finding in found.findings if finding.kind == "distance"),
    ]


def _first_of(notes: list[str], noun: str) -> list[str]:
    if len(notes) <= _MOST_NOTES + 1:
        return notes
    return [*notes[:_MOST_NOTES], f"{counted(len(notes) - _MOST_NOTES, f'more {noun}')} have changed."]


def _by_feature(found: Comparison) -> dict[int, list[Finding]]:
    """Each feature's findings, and the features themselves, with the gravest first."""
    schema, grouped = found.model.schema, defaultdict(list)
    owners = schema.spread(range(len(schema.features))).tolist()
    of_columns = (finding for finding in found.findings if finding.kind in _CAUSES_FIRST)
    for finding in sorted(of_columns, key=lambda finding: _CAUSES_FIRST.index(finding.kind)):
        grouped[owners[finding.place]].append(finding)
    return grouped


def _feature_note(found: Comparison, number: int, findings: list[Finding]) -> str:
    schema, first = found.model.schema, findings[0]
    feature, name = schema.features[number], f"'{label(schema.titles[number], 60)}'"
    if first.kind == "null":
        return f"{name} is null, NaN or infinite {_in_rows(first, is_bound=True)}."
    if feature.kind == "category":
        return f"{name} {_category_change(found, number, findings)}."
    if first.kind == "outlier":
        note = f"{name} lies beyond the outlier fence {_in_rows(first, is_bound=True)}."
        is_typical = first.now >= 0.25 and not feature.width  # A few wild rows make any mean.
        return (
            f"{note} {_mean_change(found, feature, first.place, *found.means[:, first.place])}"
            if is_typical
            else note
        )
    if feature.width:
        n_shifted = len({finding.place for finding in findings})
        return f"{name} has shifted in {n_shifted:,} of its {counted(feature.width, 'dimension')}."
    if not feature.is_measure:
        (_, (then, now)), *_ = decoded(schema, found.means)[number].columns()
        moved = f"It centres on {now}, against {then}." if now != then else "Its values are spread otherwise."
        return f"{name} has shifted. {moved}"
    if first.kind == "mean":
        return f"{name} has shifted. {_mean_change(found, feature, first.place, first.then, first.now)}"
    first = max(findings, key=lambda finding: finding.now - finding.then)
    (edge,) = measure_texts(feature, np.array([first.edge]))
    return f"{name} has shifted. It is {first.kind} {edge} {_in_rows(first, is_bound=True)}."


def _category_change(found: Comparison, number: int, findings: list[Finding]) -> str:
    if (first := findings[0]).kind == "unseen":
        if first.values == (None,):
            return f"is null {_in_rows(first)}"
        listed = ["null" if value is None else f"'{label(value)}'" for value in first.values[:_MOST_VALUES]]
        more = [f"{len(first.values) - len(listed):,} more"] * (len(first.values) > len(listed))
        return f"has unseen values {_in_rows(first)}{': ' * bool(listed)}{', '.join(listed + more)}"
    # Of two values that trade rows, the one that gains them tells more.
    first = max(
        findings, key=lambda finding: max(2 * (finding.now - finding.then), finding.then - finding.now)
    )
    feature, place = list(found.model.schema.placed())[number]
    values = ["null" if value is None else f"'{label(value)}'" for value in feature.categories or ()]
    return f"is {[*values, 'one of its rare values'][first.place - place.start]} {_in_rows(first)}"


def _in_rows(finding: Finding, is_bound: bool = False) -> str:
    then = f"{'at most ' * is_bound}{percent(finding.then)}" if finding.then > 1e-12 else "none"
    return f"in {percent(finding.now)} of the rows, against {then} in the fit"


def _mean_change(found: Comparison, feature: Feature, place: int, then: float, now: float) -> str:
    was, has = (measure_texts(feature, np.array([mean]))[0] for mean in (then, now))
    if was == has:
        was, has = measure_texts(feature, np.array([then, now]))
    text = f"Its {'mean' if feature.kind == 'number' else 'typical value'} is {has}, against {was}"
    has_unit = feature.time in (None, "duration") and abs(then) > _NEXT_TO_NONE * found.deviations[place]
    then, now = feature.in_units(np.array([then, now])).tolist()
    if has_unit and now / then > 0 and max(now / then, then / now) >= _OTHER_UNIT:
        factor = numbers([max(now / then, then / now)])[0]
        return f"{text}: {factor} times as {'large' if now / then > 1 else 'small'}. Has its unit changed?"
    return f"{text}."


def _zero_note(finding: Finding) -> str:
    return f"The vector is zero or missing {_in_rows(finding)}."


def _share_note(found: Comparison, finding: Finding) -> str:
    title, then = cluster_title(found.model, finding.place), percent(finding.then)
    if not finding.now:
        return f"{title} has vanished. It had {then} of the fitted rows."
    verb = (
        "grown"
        if finding.now > finding.then
        else "shrunk"
        if finding.now > _NEXT_TO_NONE * finding.then
        else "all but vanished,"
    )
    return f"{title} has {verb} from {then} to {percent(finding.now)} of the rows."


def _distance_note(found: Comparison, finding: Finding) -> str:
    then, now = numbers(
        as_distances(found.model, np.array([finding.then, finding.now])).tolist(), exact=False
    )
    return f"Rows lie further from their centres: typically {now}, against {then} in the fit."
