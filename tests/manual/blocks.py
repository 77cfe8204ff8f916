"""What runs each fenced block of the manual.

A row is a page, a test, and some text from each of the page's blocks that the test runs. A test in this folder gets
those blocks from the fixture `blocks`, in that order. A test elsewhere calls `blocks_for`, or reads the page itself.
"""

from tests.manual.pages import find

SHOWN = "is output, a layout or a diagram"

# These take minutes or other machines, so they are only checked against the real commands' options.
CHECKED = "test_a_command_that_is_too_big_to_run_has_real_options"

_QUOTED = "test_the_screens_own_tests_pass_and_the_guide_quotes_its_files"
_ON_SPARK = "test_the_harness_spark_a_rebuild_and_a_backtest_agree"

ROWS = [
    ("README", CHECKED, ["make demo"]),
    ("apache-kafka", CHECKED, ["emberlog submit"]),
    ("benchmarks", CHECKED, ["make bench"]),
    ("development", CHECKED, ["EMBERLOG_FAULTS"]),
    ("operations", CHECKED, ["emberlog demo"]),
    ("spark", CHECKED, ["spark-submit"]),
    # Run in this folder
    ("README", "test_the_first_job", ["class Embargo"]),
    ("broker", "test_starting_a_broker", ["emberlog broker"]),
    ("commands", "test_producing_and_consuming", ["emberlog topic create", '{"topic"']),
    ("connectors", "test_a_table_s_changes_reach_the_lake", ["CaptureSource", "class NotOverdrawn"]),
    ("connectors", "test_files_to_a_delta_table", ["DeltaSink, FolderSource"]),
    ("development", "test_one_seed_of_the_simulation", ["python -m tests.simulation"]),
    ("log", "test_a_consumer", ["Consumer("]),
    ("log", "test_a_transaction", ["init_transactions"]),
    ("operations", "test_a_secured_stack", ["emberlog passwd"]),
    ("operations", "test_a_cluster_on_one_machine", ["emberlog up --brokers"]),
    ("operations", "test_a_production_brokers_settings", ["node.id"]),
    ("operations", "test_backing_up", ["emberlog backup"]),
    ("operations", "test_a_tiered_topic", ["--remote-storage"]),
    ("schemas", "test_a_contract", ["register_schema", "CelExecutor", "App(", "Harness("]),
    ("schemas", "test_encoding_on_the_command_line", ["register people-value"]),
    ("schemas", "test_typed_columns", ["schema.registry.url", "key.format"]),
    ("schemas", "test_protobuf_on_the_command_line", ["message Payment", "register payments-value"]),
    ("schemas", "test_registering", ["emberlog registry"]),
    ("schemas", "test_importing", ["call()"]),
    ("security", "test_forgetting", ['"personal"', "encrypt_personal", "$ emberlog forget"]),
    ("security", "test_a_secured_registry", ["emberlog passwd"]),
    ("spark", "test_copying_and_skipping", ["import emberlog", "emberlog.table"]),
    ("spark", "test_an_app_in_the_background", ["app.start()"]),
    ("spark", "test_a_query", ["order_status"]),
    ("spark", "test_a_watermark", ["SELECT page"]),
    ("spark", "test_a_stream_job", ["app.read"]),
    ("validators", "test_redriving", ["emberlog dlq"]),
    ("validators", "test_a_suite", ["import great_expectations"]),
    ("validators", "test_data_docs", ["emberlog data-docs"]),
    ("validators", "test_a_keyed_validator", ["class Seen", "Harness"]),
    ("validators", "test_a_look_up", ["Lookup"]),
    ("validators", "test_records_that_wait", ["class Authorised"]),
    ("validators", "test_a_window", ["KeyedValidator, Window, fail", "class Card"]),
    # Run elsewhere
    ("apache-kafka", "test_the_pages_steps_move_a_whole_cluster", ["--cut-over"]),
    ("connectors", "test_the_page_s_shaping", ["explode ="]),
    ("connectors", "test_the_sample_file_and_the_page_s_example", ["emberlog connect", "TableSource", '{"version"']),
    ("connectors", "test_the_page_s_example", ["SearchIndex"]),
    ("operations", "test_the_documented_rights_show_every_page", ["describe-configs", "_emberlog_redriven_"]),
    ("operations", "test_the_manuals_snippet_prints_an_address", ["LocalStack"]),
    ("orders", "test_the_example_in_the_docs", ["Orders in April", "$ emberlog"]),
    ("orders", "test_an_order_is_pending_in_the_shop_until_the_service_answers", ["emberlog topic create"]),
    ("orders", "test_each_service_runs_alone_with_the_documented_rights", ["emberlog acl"]),
    ("orders", "test_orders_get_their_status_email_and_search_hit_through_kills", ["curl"]),
    ("screening", _QUOTED, ["class Velocity", "class Limit", "class Authorised", "class Large", "class Risk"]),
    ("screening", _QUOTED, ["class Splitting", "SCORED =", "def test_"]),
    ("screening", _QUOTED, ['"name": "Payment"', "import json", "class Scorer", "if __name__", "def scorer"]),
    ("screening", _ON_SPARK, ["produce card-limits", "emberlog waiting", "produce payments", "emberlog backtest"]),
    ("security", "test_the_pages_file_and_program_work", ["bootstrap.servers=broker", "import emberlog"]),
    ("security", "test_the_order_job_needs_only_the_documented_rights", ["allow orders", "allow loader", "allow regi"]),
    ("security", "test_the_pages_example_serves", ["FastAPI"]),
    ("security", "test_a_secured_broker_from_nothing", ["umask", "listeners=", "--offline", "bootstrap.servers=127"]),
    ("security", "test_a_secured_broker_from_nothing", ["export", "acl deny", "ssl.truststore"]),
    (
        "tutorial",
        "test_the_tutorial",
        ['"fields"', "emberlog schema", "class InRange", "Harness", "pytest", "1 passed"],
    ),
    ("tutorial", "test_the_tutorial", ["import sys", '{"reading_id"', "produce", '{"id"', "backtest", "1 of 3"]),
    ("validators", "test_the_manuals_commands_list_and_decide", ["emberlog waiting"]),
    # Nothing to run
    ("architecture", SHOWN, ["Schema registry", "Admit"]),
    ("log", SHOWN, ["SinkBegin"]),
    ("schemas", SHOWN, ["bad: struct", "field lines"]),
    ("schemas", SHOWN, ["error: "]),
    ("spark", SHOWN, ['{"version"']),
]


def blocks_for(name):
    return [find(page, text).text for page, test, texts in ROWS if test == name for text in texts]
