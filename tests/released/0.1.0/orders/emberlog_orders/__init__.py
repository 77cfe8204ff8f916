"""The reference application: validating shop orders, written as a user would."""
