"""Training examples, the training loop, the plans of the models, and fine-tuning."""
