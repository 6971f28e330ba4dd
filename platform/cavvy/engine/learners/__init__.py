"""The cohort that trains stacked members, and the population of all cohorts."""
