"""Checks a declared validation against its schemas, and turns it into the plan that the stages follow."""
