"""Images as lazy volumes on regular grids, and the probability maps computed from them."""
