"""A cluster keeps its metadata in ZooKeeper, and changes it by compare-and-set. A single broker never loads this."""
