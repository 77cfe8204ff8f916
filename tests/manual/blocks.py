"""What runs each fenced block of the manual.

A row is a page, a test, and some text from each of the page's blocks that the test runs. A test in this folder gets
those blocks from the fixture `blocks`, in that order. A test elsewhere reads the page itself.
"""

SHOWN = "is output, a layout or a diagram"

# These take minutes or other machines, so they are only checked against the real commands' options.
CHECKED = "test_a_command_that_is_too_big_to_run_has_real_options"

_QUOTED = "test_the_screens_own_tests_pass_and_the_guide_quotes_its_files"
_ON_SPARK = "test_the_harness_spark_a_rebuild_and_a_backtest_agree"

ROWS = [
    ("README", CHECKED, ["make demo"]),
    ("apache-kafka", CHECKED, ["emberlog submit"]),
    ("benchmarks", CHECKED, ["make bench"]),
    ("cluster", CHECKED, ["spark-submit"]),
    ("console", CHECKED, ["emberlog demo"]),
    ("development", CHECKED, ["EMBERLOG_FAULTS"]),
    # Run in this folder
    ("README", "test_the_first_job", ["class Embargo"]),
    ("broker", "test_starting_a_broker", ["emberlog broker"]),
    ("capture", "test_a_table_s_changes_reach_the_lake", ["CaptureSource", "class NotOverdrawn"]),
    ("commands", "test_producing_and_consuming", ["emberlog topic create", '{"topic"']),
    ("contracts", "test_a_contract", ["register_schema", "CelExecutor", "App(", "Harness("]),
    ("data-source", "test_copying_and_skipping", ["import emberlog", "emberlog.table"]),
    ("dead-letters", "test_redriving", ["emberlog dlq"]),
    ("development", "test_one_seed_of_the_simulation", ["python -m tests.simulation"]),
    ("expectations", "test_a_suite", ["import great_expectations"]),
    ("expectations", "test_data_docs", ["emberlog data-docs"]),
    ("forgetting", "test_forgetting", ['"personal"', "encrypt_personal", "$ emberlog forget"]),
    ("formats", "test_encoding_on_the_command_line", ["emberlog schema register"]),
    ("formats", "test_typed_columns", ["schema.registry.url", "key.format"]),
    ("groups", "test_a_consumer", ["Consumer("]),
    ("http", "test_a_secured_registry", ["emberlog passwd"]),
    ("lake", "test_files_to_a_delta_table", ["DeltaSink"]),
    ("notebooks", "test_an_app_in_the_background", ["app.start()"]),
    ("operations", "test_a_secured_stack", ["emberlog passwd"]),
    ("operations", "test_a_cluster_on_one_machine", ["emberlog up --brokers"]),
    ("operations", "test_a_production_brokers_settings", ["node.id"]),
    ("operations", "test_backing_up", ["emberlog backup"]),
    ("protobuf", "test_protobuf_on_the_command_line", ["message Payment", "emberlog schema register"]),
    ("schemas", "test_registering", ["emberlog registry"]),
    ("schemas", "test_importing", ["call()"]),
    ("sql", "test_a_query", ["order_status"]),
    ("sql", "test_a_watermark", ["SELECT page"]),
    ("sql", "test_a_stream_job", ["app.read"]),
    ("tiering", "test_a_tiered_topic", ["--remote-storage"]),
    ("transactions", "test_a_transaction", ["init_transactions"]),
    ("validators", "test_a_keyed_validator", ["class Velocity", "Harness"]),
    ("validators", "test_a_look_up", ["Lookup"]),
    ("waiting", "test_records_that_wait", ["class Authorised"]),
    ("windows", "test_a_window", ["class Velocity", "class Card"]),
    # Run elsewhere
    ("waiting", "test_the_manuals_commands_list_and_decide", ["emberlog waiting"]),
    ("clients", "test_the_pages_file_and_program_work", ["bootstrap.servers=", "import emberlog"]),
    ("clients", "test_the_order_job_needs_only_the_documented_rights", ["allow orders", "allow loader", "allow regi"]),
    ("connectors", "test_the_page_s_shaping", ["explode ="]),
    ("connectors", "test_the_sample_file_and_the_page_s_example", ["emberlog connect", "TableSource", '{"version"']),
    ("console", "test_the_documented_rights_show_every_page", ["describe-configs", "_emberlog_redriven_"]),
    ("console", "test_the_manuals_snippet_prints_an_address", ["LocalStack"]),
    ("http", "test_the_pages_example_serves", ["FastAPI"]),
    ("mirror", "test_the_pages_steps_move_a_whole_cluster", ["--cut-over"]),
    ("orders", "test_the_example_in_the_docs", ["Orders in April", "$ emberlog"]),
    ("orders", "test_an_order_is_pending_in_the_shop_until_the_service_answers", ["emberlog topic create"]),
    ("screening", _QUOTED, ["class Velocity", "class Limit", "class Authorised", "class Large", "class Risk"]),
    ("screening", _QUOTED, ["class Splitting", "SCORED =", "def test_"]),
    ("screening", _ON_SPARK, ["produce card-limits", "emberlog waiting", "produce payments", "emberlog backtest"]),
    ("search", "test_the_page_s_example", ["SearchIndex"]),
    ("security", "test_a_secured_broker_from_nothing", ["umask", "listeners=", "--offline", "bootstrap.servers="]),
    ("security", "test_a_secured_broker_from_nothing", ["export", "acl deny", "ssl.truststore"]),
    ("shop", "test_each_service_runs_alone_with_the_documented_rights", ["emberlog acl"]),
    ("shop", "test_orders_get_their_status_email_and_search_hit_through_kills", ["curl"]),
    (
        "tutorial",
        "test_the_tutorial",
        ['"fields"', "emberlog schema", "class InRange", "Harness", "pytest", "1 passed"],
    ),
    ("tutorial", "test_the_tutorial", ["import sys", '{"reading_id"', "produce", '{"id"', "backtest", "1 of 3"]),
    # Nothing to run
    ("architecture", SHOWN, ["Schema registry", "Admit"]),
    ("data-source", SHOWN, ['{"version"']),
    ("formats", SHOWN, ["bad: struct", "field lines"]),
    ("schemas", SHOWN, ["error: "]),
    ("transactions", SHOWN, ["SinkBegin"]),
]
