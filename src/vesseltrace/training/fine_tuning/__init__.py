"""Fine-tune a model on what a user painted and corrected."""
