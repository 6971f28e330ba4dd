"""An agent with its parts, the cohort that trains it, and the population of all cohorts."""
