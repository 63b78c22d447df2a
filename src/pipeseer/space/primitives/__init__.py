"""The built-in primitives. Each module declares its primitives in `PRIMITIVES`."""
