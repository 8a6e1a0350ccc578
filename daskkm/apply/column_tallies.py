"""A column by cluster: a number's sums and quantiles, or a category's counts."""

from collections import Counter
from collections.abc import Collection
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from daskkm.apply.survey import Question, Seen, Tally
from daskkm.backends.exact.binned_sums import BinnedSums
from daskkm.backends.exact.histograms import BIN_BYTES, Histogram
from daskkm.io.columns import categories, encoding
from daskkm.io.columns.schema import Feature
from daskkm.solvers.categories import COUNT_BYTES, LONGEST_CATEGORY, Counts

LEVELS = np.array([0.25, 0.5, 0.75, 0.01, 0.99])

_FEWEST_BINS, _BINS_PER_CLUSTER = 2**16, 128
_FEWEST_COUNTS, _COUNTS_PER_CLUSTER = 2**14, 64

Pair = tuple[int, str]  # a cluster and a value


class Numbers(NamedTuple):
    """Each array has a row for each cluster, and a last one for all."""

    feature: Feature
    nulls: np.ndarray  # with NaN and infinite values
    means: np.ndarray
    quantiles: np.ndarray  # at `LEVELS`
    shares: np.ndarray  # of the column's total

    @property
    def has_total(self) -> bool:
        """Dates and times of day add up to nothing."""
        return self.feature.time in (None, "duration")


class Categories(NamedTuple):
    """Each list has an entry for each cluster, and a last one for all."""

    feature: Feature
    nulls: np.ndarray
    counts: list[list[tuple[str | None, int]]]  # the commonest first; of very many, only the common ones


def question_about(feature: Feature, k: int, n_rows: int, among: Collection[Pair] | None = None) -> Question:
    if feature.kind == "category":
        most = max(_FEWEST_COUNTS, _COUNTS_PER_CLUSTER * k)
        start = partial(CategoryTally, feature, k, most, among)
        return Question(start, COUNT_BYTES * min(most, n_rows), [feature.column])
    most = max(_FEWEST_BINS, _BINS_PER_CLUSTER * k)
    return Question(
        partial(NumberTally, feature, k, most), BIN_BYTES * min(2 * most, n_rows), [feature.column]
    )


class NumberTally(Tally):
    def __init__(self, feature: Feature, k: int, most_bins: int) -> None:
        self._feature, self._most_bins = feature, most_bins
        self._counts = np.zeros((2, k), np.int64)  # of all rows, and of those with a value
        self._sums = BinnedSums.zeros(k, 1)
        self._parts: list[Histogram] = []

    def add(self, seen: Seen) -> None:
        (values,) = encoding.float_columns(self._feature, seen.column(self._feature.column))
        present = np.isfinite(values := seen.own(values))
        clusters, values = seen.clusters[present], values[present]
        self._counts += [
            np.bincount(rows, minlength=self._counts.shape[1]) for rows in (seen.clusters, clusters)
        ]
        self._sums.add(clusters, values[:, None])
        self._hold([Histogram.of(clusters, values)])

    def absorb(self, other: Self) -> None:
        self._counts, self._sums = self._counts + other._counts, self._sums.merge(other._sums)
        self._hold(other._parts)

    def result(self) -> Numbers:
        k, histogram = self._counts.shape[1], Histogram.joined(self._parts, self._most_bins)
        sizes, counts = np.column_stack([self._counts, self._counts.sum(axis=1)])
        means = np.append(self._sums.means(counts[:k]), self._sums.pooled().means(counts[k:]))
        quantiles = np.vstack([histogram.quantiles(k, LEVELS), histogram.pooled().quantiles(1, LEVELS)])
        shares = np.nan_to_num(means) / (means[k] or np.nan) * counts / (counts[k] or np.nan)
        return Numbers(self._feature, sizes - counts, means, quantiles, shares)

    def _hold(self, parts: list[Histogram]) -> None:
        """Joining sorts all bins, so new values wait until they are as many."""
        self._parts = self._parts + parts
        if sum(len(part.groups) for part in self._parts) > 2 * self._most_bins:
            self._parts = [Histogram.joined(self._parts, self._most_bins)]


class CategoryTally(Tally):
    """Counts pairs of a cluster and a value: all, or those `among` the given ones. Cluster k is all rows."""

    def __init__(self, feature: Feature, k: int, most: int, among: Collection[Pair] | None = None) -> None:
        self.feature, self._among = feature, among
        self.nulls = np.zeros(k + 1, np.int64)
        self.counts = Counts(Counter(), most=most)

    def add(self, seen: Seen) -> None:
        texts, entries = categories.entries(categories.coded(seen.column(self.feature.column)))
        entries, k = seen.own(entries), len(self.nulls) - 1
        pairs, sizes = np.unique(seen.clusters.astype(np.int64) * len(texts) + entries, return_counts=True)
        values: Counter[Pair] = Counter()
        for pair, size in zip(pairs.tolist(), sizes.tolist(), strict=True):
            text = texts[pair % len(texts)]
            for cluster in (pair // len(texts), k):
                if text is None:
                    self.nulls[cluster] += size
                elif len(text) <= LONGEST_CATEGORY and (
                    self._among is None or (cluster, text) in self._among
                ):
                    values[cluster, text] += size
        self.counts = self.counts.merge(Counts(values, n_present=2 * len(entries)))

    def absorb(self, other: Self) -> None:
        self.nulls, self.counts = self.nulls + other.nulls, self.counts.merge(other.counts)

    def result(self) -> Categories:
        found = self.counts if self._among is None and self.counts.is_exact else self.counts.common()
        counts: list[Counter[str | None]] = [Counter({None: n} if n else {}) for n in self.nulls.tolist()]
        for (cluster, text), size in found.values.items():
            counts[cluster][text] = size
        return Categories(self.feature, self.nulls, list(map(commonest, counts)))


def commonest(counts: Counter[str | None]) -> list[tuple[str | None, int]]:
    """Among equals, null comes first, and then the order is that of the text."""
    return sorted(counts.items(), key=lambda entry: (-entry[1], entry[0] is not None, entry[0]))
