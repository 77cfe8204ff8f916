"""A query listener that is cheap enough to run beside every micro-batch."""

from functools import cached_property
from typing import Any

from pyspark import SparkContext
from pyspark.sql.streaming.listener import JStreamingQueryListener, StreamingQueryListener


class JsonListener(StreamingQueryListener):
    """Gets each progress as JSON, in two calls to the JVM. The public listener copies it in hundreds of calls."""

    @cached_property
    def _jlistener(self) -> Any:
        jvm: Any = SparkContext._jvm
        return jvm.PythonStreamingQueryListenerWrapper(_Bridge(self))

    def on_progress(self, progress_json: str) -> None:
        raise NotImplementedError

    def onQueryProgress(self, event: Any) -> None:
        self.on_progress(event.progress.json)

    def onQueryStarted(self, event: Any) -> None:
        pass

    def onQueryTerminated(self, event: Any) -> None:
        pass


class _Bridge(JStreamingQueryListener):
    pylistener: JsonListener

    def onQueryProgress(self, jevent: Any) -> None:
        self.pylistener.on_progress(jevent.progress().json())
