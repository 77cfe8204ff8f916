"""Records that were set aside, and the ways to send them back."""
