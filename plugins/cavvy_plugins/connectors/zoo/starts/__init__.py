"""`--start-from zoo:PATH`: a model as the settings and weights of one of Cavvy's own agents."""
