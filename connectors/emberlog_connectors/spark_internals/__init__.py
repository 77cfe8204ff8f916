"""Every use of a part of Spark that is not its public API.

The rest of Emberlog keeps to what Spark documents, and ruff and import-linter hold it to that. Each function here says
why the public API does not serve. tests/connectors/test_spark_internals.py tries each one, so run it first after an
upgrade of Spark. This file imports nothing, because the worker daemon must load before PySpark does.
"""
