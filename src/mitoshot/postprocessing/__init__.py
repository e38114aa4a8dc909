"""From probabilities to masks: z smoothing, clean-up and upsampling."""
