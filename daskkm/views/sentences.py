"""What sets a cluster apart, in a sentence for someone who does not know what σ is."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from daskkm.apply.column_tallies import Categories, Numbers
from daskkm.io.columns.schema import NULL, Feature
from daskkm.views.decoding import position
from daskkm.views.overview import Overview
from daskkm.views.text import counted, label

_FAR = 1.5  # standard deviations, or interquartile ranges
_TELLING_SHARE = 0.15  # the least by which a described category's value is commoner here than overall
_TELLING_SHIFT = 0.5  # and by which a described number's median differs, in interquartile ranges
_MOST_FROM_COLUMNS = 2
_LOOSER = 1.1


class _Trait(NamedTuple):
    text: str
    degree: str = ""  # such as "very high", which goes before the text


def sentence(overview: Overview, cluster: int) -> str:
    insights, size = overview.insights, overview.sizes[cluster]
    if not size:
        return "No rows fall in it."
    features = overview.model.schema.columns
    others = [column for column in overview.summary.columns if column.feature.column not in features]
    ranked = sorted(filter(None, (_of_column(overview, column, cluster) for column in others)), reverse=True)
    traits = [_of_feature(overview, cluster, i) for i in insights.telling(cluster, insights.legible)]
    traits += [trait for _, trait in ranked[:_MOST_FROM_COLUMNS]]
    parts = [f"It is just {counted(size, 'wild row')}."] * (cluster in insights.wild)
    if insights.has_terms and (terms := insights.top_terms[cluster]):
        parts.append(f"Its top terms are {_joined([f'“{label(term)}”' for term in terms])}.")
    parts += [f"Its rows have {_joined(_phrases(traits))}."] * bool(traits)
    parts += [_tightness(overview, cluster)] * (not insights.legible.all())
    return " ".join(parts) or "Its rows are close to the average in every feature."


def _phrases(traits: Sequence[_Trait]) -> list[str]:
    """Traits of one degree go together, as in "high fare and tip"."""
    by_degree = defaultdict(list)
    for text, degree in traits:
        by_degree[degree].append(text)
    plain = by_degree.pop("", [])
    return [f"{degree} {_joined(texts)}" for degree, texts in by_degree.items()] + plain


def _joined(phrases: Sequence[str]) -> str:
    if len(phrases) < 2:
        return "".join(phrases)
    if any(" and " in phrase for phrase in phrases):
        comma = "; " if any(", " in phrase for phrase in phrases) else ", "
        return f"{comma.join(phrases[:-1])}{comma}and {phrases[-1]}"
    return f"{', '.join(phrases[:-1])} and {phrases[-1]}"


def _of_feature(overview: Overview, cluster: int, i: int) -> _Trait:
    insights, own, overall = overview.insights, overview.centers[cluster], overview.centers[-1]
    feature, place = insights.owners[i]
    if feature.kind == "category":
        return _of_value(feature.column, feature.category_names[i - place.start], own[i], overall[i])
    if not feature.is_measure:
        return _Trait(f"{label(feature.column)} around {position(feature.kind, own[place])}")
    return _Trait(label(insights.names[i]), _degree(feature, insights.profiles[cluster, i]))


def _of_column(overview: Overview, column: Numbers | Categories, cluster: int) -> tuple[float, _Trait] | None:
    """With how telling it is. Numbers are judged by their quartiles, which wild values do not move."""
    name = column.feature.column
    if isinstance(column, Categories):
        overall, shares = dict(overview.value_shares(column, -1)), overview.value_shares(column, cluster)
        value, share = max(shares, key=lambda entry: entry[1] - overall.get(entry[0], 0), default=("", 0))
        if (gain := share - overall.get(value, 0)) < _TELLING_SHARE:
            return None
        return gain / _TELLING_SHARE, _of_value(name, value, share, share - gain)
    (_, median, _), (low, middle, high) = column.quantiles[[cluster, -1], :3].tolist()
    if not abs(median - middle) > _TELLING_SHIFT * (high - low):
        return None
    shift = (median - middle) / (high - low if high > low else abs(median - middle))
    return abs(shift) / _TELLING_SHIFT, _Trait(label(name), _degree(column.feature, shift))


def _degree(feature: Feature, score: float) -> str:
    words = {None: ("low", "high"), "duration": ("short", "long")}.get(feature.time, ("early", "late"))
    return "very " * int(abs(score) >= _FAR) + words[int(score > 0)]


def _of_value(column: str, value: str, share: float, overall: float) -> _Trait:
    what = f"a missing {label(column)}" if value == NULL else f"{label(column)} “{label(value)}”"
    return _Trait(f"{what} more often ({share:.0%} against {overall:.0%})")


def _tightness(overview: Overview, cluster: int) -> str:
    own, overall = overview.spreads[[cluster, -1]]
    if own * _LOOSER < overall:
        return "It is tighter than most clusters."
    return (
        "It is more mixed than most clusters." if own > _LOOSER * overall else "It is about as tight as most."
    )
