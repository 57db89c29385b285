"""Who may do what. docs/access.md describes it."""
