"""The records that the other packages exchange, and the store that persists them."""
