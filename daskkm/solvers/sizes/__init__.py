"""Bounds on the sizes of clusters, met by giving each cluster a price."""
