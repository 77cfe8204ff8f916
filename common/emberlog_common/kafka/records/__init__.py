"""Record batch v2: the one format from producer to disk to Spark."""
