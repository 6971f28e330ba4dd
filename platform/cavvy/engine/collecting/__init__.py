"""How the collector steps each kind of batch, and makes a record of what came back."""
