"""The App. It loads Spark only when it runs."""

from emberlog_pipelines.app import App as App
