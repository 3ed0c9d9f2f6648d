"""Tensor functions with no state, and the small blocks that methods share."""
