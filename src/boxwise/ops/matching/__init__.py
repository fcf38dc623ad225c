"""One-to-one matching at the least cost: of any costs, and of a detector's queries to its truths."""
