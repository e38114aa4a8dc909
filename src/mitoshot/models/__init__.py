"""Examples in, a predictor out; and the model file."""
