"""The training state, one pure step, and the loop that owns all side effects."""
