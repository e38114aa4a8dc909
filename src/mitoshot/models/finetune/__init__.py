"""The default method: a slimmed ResNet-18, fine-tuned on the labels."""
