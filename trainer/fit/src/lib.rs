//! Oarlock's trainer: models, the training loop, runs and checkpoints.
