"""Messages of our own, with API keys from 10000 up."""
