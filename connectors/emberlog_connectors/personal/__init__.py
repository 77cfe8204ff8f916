"""Personal fields, encrypted with a key for each person. docs/guide/security.md has the formats."""
