"""Cluster texts by their words, and read each cluster's top terms and most typical text."""

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

import daskkm

TOPICS = [
    "comet orbit telescope galaxy nebula planet eclipse",
    "dough oven flour yeast crust butter loaf",
    "bishop pawn gambit rook checkmate opening endgame",
    "seed compost prune soil bloom trellis weed",
    "mast keel harbour anchor tide rudder spinnaker",
]
COMMON = "the a of and with today good new first long little old"

# Made-up notes: each has a few words of its topic among common ones, and one that few others have.
rng = np.random.default_rng(0)
texts = [
    " ".join([*rng.choice(topic.split(), 5), *rng.choice(COMMON.split(), 4), f"ref{rng.integers(4000)}"])
    for topic in rng.choice(TOPICS, 5000)
]

vectorizer = TfidfVectorizer(stop_words="english")
rows = vectorizer.fit_transform(texts)  # a sparse matrix, which is never made dense
model = daskkm.KMeans(len(TOPICS), metric="cosine", random_state=0).fit(rows)
model.name_terms(vectorizer.get_feature_names_out())

typical = model.exemplars(rows, 1)["source_row"].to_pylist()
for cluster, row in zip(model.summary().to_pylist(), typical, strict=True):
    print(f"{cluster['size']:,} texts on {', '.join(cluster['top_terms'][:7])}\n    such as: {texts[row]}")

(label,) = model.predict(vectorizer.transform(["the dough needs more yeast"]))
print("A new text joins those on", ", ".join(sorted(model.top_terms(7)[label])))
