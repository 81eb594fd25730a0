"""`wattledger dataflow`: each job's footprint, with no ledger."""
