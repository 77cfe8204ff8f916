"""The entry point: gathers the commands and turns a user's mistake into one line."""

import sys
from importlib.metadata import entry_points

import typer

from emberlog.cli import options
from emberlog.cli.admin import access, backup, cluster, damage, mirror, topics
from emberlog.cli.data import dlq, records, schema, sql
from emberlog.cli.run import jobs, servers, waiting
from emberlog_common.errors import EmberlogError
from emberlog_common.logs import report_failure


def build() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

    @app.callback()
    def emberlog(client_config: options.ClientConfig = None) -> None:
        """Spark Structured Streaming with its own Kafka-compatible log."""

    app.command()(jobs.init)
    app.command()(servers.up)
    app.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})(jobs.submit)
    app.command()(jobs.backtest)
    app.command()(jobs.retry)
    app.command()(waiting.waiting)
    app.command()(waiting.decide)
    app.command()(jobs.state)
    app.command()(servers.broker)
    app.command()(servers.registry)
    app.add_typer(schema.app, name="schema")
    app.add_typer(topics.topic_app, name="topic")
    app.add_typer(topics.group_app, name="group")
    app.add_typer(cluster.app, name="cluster")
    app.command()(records.produce)
    app.command()(records.consume)
    app.add_typer(dlq.app, name="dlq")
    app.command()(records.forget)
    app.command()(records.dump)
    app.command()(sql.sql)
    app.command()(jobs.data_docs)
    app.command()(backup.backup)
    app.command()(backup.restore)
    app.command()(mirror.mirror)
    app.command()(damage.verify)
    app.command()(damage.give_up)
    app.command()(access.passwd)
    app.command()(servers.console)
    app.add_typer(access.user_app, name="user")
    app.add_typer(access.acl_app, name="acl")
    app.command()(jobs.connect)
    for plugin in entry_points(group="emberlog.commands"):
        plugin.load()(app)
    return app


def main() -> None:
    try:
        build()(prog_name="emberlog")
    except EmberlogError as error:
        report_failure(type(error), error, None)
        sys.exit(1)
