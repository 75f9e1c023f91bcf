"""From arrays to neighbours: the planner, and a driver for each kind of launch."""
