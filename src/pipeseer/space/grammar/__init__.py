"""Context-free grammars of pipelines."""
