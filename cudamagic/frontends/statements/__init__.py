"""From launch statements to the list of steps that they stand for. `planner.plan` has the stages."""
