"""BabyAI: its levels, the words of their missions, and its bot."""
