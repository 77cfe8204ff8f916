"""The classes and functions that users write validators with."""
