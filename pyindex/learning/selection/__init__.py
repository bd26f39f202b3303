"""Model selection: choosing hyperparameters by cross-validation on the gallery."""
