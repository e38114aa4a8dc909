"""The training set, the training rounds, pseudo-labels and cross-validation."""
