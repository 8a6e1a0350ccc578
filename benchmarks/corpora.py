"""Sparse data sets: WordNet's glosses, and generated documents, categories and counts."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder

from benchmarks.data import FOLDER, SEED

HASHED_COLUMNS = 2**20

_GROUP_ROWS = 100_000


def glosses(folder: Path) -> sp.csr_matrix:
    """TF-IDF of the definitions in WordNet's data.noun and its kin, as scikit-learn leaves it: unsorted."""
    lines = (line for file in sorted(folder.glob("data.*")) for line in file.read_text().splitlines())
    texts = [line.partition("|")[2] for line in lines if not line.startswith(" ")]
    return TfidfVectorizer(min_df=2, stop_words="english").fit_transform(texts)


def word_counts(n_rows: int, n_words: int, n_topics: int, length: float, part: int = 0) -> sp.csr_matrix:
    """Words follow Zipf's law. A text takes half from the language, and the rest from two uneven topics."""
    language = np.random.default_rng([SEED, n_words, n_topics])
    shares, generator = language.dirichlet(np.full(n_topics, 2.0)), np.random.default_rng([SEED, part])
    vocabularies = language.integers(n_words, size=(n_topics, 2000))
    topics = generator.choice(n_topics, (n_rows, 2), p=shares)
    lengths = 1 + generator.lognormal(np.log(length) - 0.25, 0.5**0.5, n_rows).astype(int)
    texts = np.repeat(np.arange(n_rows), lengths)
    source, rank = generator.random((2, len(texts)))
    topical = vocabularies[topics[texts, (source > 0.85).astype(int)], (2001**rank).astype(int) - 1]
    words = np.where(source < 0.5, ((n_words + 1) ** rank).astype(int) - 1, topical)
    return sp.csr_matrix((np.ones(len(texts)), (texts, words)), shape=(n_rows, n_words))


def long_documents() -> sp.csr_matrix:
    return TfidfTransformer().fit_transform(word_counts(20_000, 50_000, 150, 300))


def categories(n_rows: int = 100_000) -> sp.csr_matrix:
    """Twelve one-hot columns of 2 to 4,096 values that depend on a hidden group, beside three numbers."""
    generator = np.random.default_rng(SEED)
    groups, sizes = generator.zipf(1.3, n_rows) % 60, 2 ** np.arange(1, 13)
    codes = (generator.zipf(1.6, (n_rows, 12)) + generator.integers(4096, size=(60, 12))[groups]) % sizes
    numbers = generator.normal(generator.normal(size=(60, 3))[groups]) / 2**0.5
    return sp.hstack([OneHotEncoder().fit_transform(codes), numbers], "csr")


def plays(n_rows: int = 50_000) -> sp.csr_matrix:
    """How often each user played each item. Both the users' activity and the counts have long tails."""
    counts = word_counts(n_rows, 20_000, 40, 40)
    counts.data *= np.ceil(np.random.default_rng(SEED).lognormal(0, 1, counts.nnz))
    return counts


def hashed(n_rows: int) -> Path:
    """Short texts over 200,000 words, hashed and of unit length, in Parquet as Spark stores its vectors."""
    path = FOLDER / f"hashed-{n_rows}.parquet"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        first = next(tables := _hashed_tables(n_rows))
        with pq.ParquetWriter(path.with_suffix(".draft"), first.schema) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)
        path.with_suffix(".draft").rename(path)
    return path


def _hashed_tables(n_rows: int) -> Iterator[pa.Table]:
    buckets = np.random.default_rng(SEED).integers(HASHED_COLUMNS, size=200_000)
    for first in range(0, n_rows, _GROUP_ROWS):
        counts = word_counts(min(_GROUP_ROWS, n_rows - first), len(buckets), 150, 24, first)
        n = counts.shape[0]
        rows = sp.csr_matrix((counts.data, buckets[counts.indices], counts.indptr), (n, HASHED_COLUMNS))
        rows.sum_duplicates()
        rows = TfidfTransformer(use_idf=False, sublinear_tf=True).fit_transform(rows)
        fields = [np.zeros(n, np.int8), np.full(n, HASHED_COLUMNS, np.int32)]
        fields += [pa.ListArray.from_arrays(rows.indptr, part) for part in (rows.indices, rows.data)]
        vectors = pa.StructArray.from_arrays(fields, ["type", "size", "indices", "values"])
        yield pa.table({"features": vectors})
