"""Environment stepping, the collector, cohorts, the population and the evaluator."""
