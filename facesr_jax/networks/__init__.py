"""Networks: weights and an input to an output."""
