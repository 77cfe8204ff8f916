"""A folder of text files as a connector's source."""
