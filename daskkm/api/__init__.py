"""The public names: the estimator, `select_k` and `Dataset`."""
