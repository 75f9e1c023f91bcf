"""What to run, and where: the budget, the planner, the tuner, and building ahead."""
