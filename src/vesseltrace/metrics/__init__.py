"""Score a result against the ground truth. docs/scores.md defines each score."""
