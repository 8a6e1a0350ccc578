"""The back end for dense rows under the Euclidean and cosine metrics."""
