"""Classic control in torch, so that a whole run can stay on a GPU."""
