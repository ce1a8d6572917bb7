"""Training: optimizers' steps, schedules, loss scaling and exchanges between processes."""
