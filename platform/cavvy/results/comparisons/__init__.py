"""From runs to the numbers of a comparison. `reports` shows them."""
