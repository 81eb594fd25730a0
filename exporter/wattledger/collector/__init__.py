"""The site's loops: grid intensity, Dataflow and budgets."""
