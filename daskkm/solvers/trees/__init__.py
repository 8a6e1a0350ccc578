"""Growing a tree of centres: the top from a sample, and below it a subtree for each cell."""
