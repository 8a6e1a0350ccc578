"""Images and cubes: arrays with one axis of features, whose other axes make a grid of pixels."""
