"""The email service: one message for each decided order."""
