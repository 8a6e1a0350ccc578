"""What a fitted model does with rows: labels, distances, scores and exemplars."""
