from confluent_kafka import Consumer

from tests.support.waiting import wait_for


def offsets(cli, group):
    return [(row["committed_offset"], row["lag"]) for row in cli.json("group", "describe", group)["partitions"]]


def test_a_group_commits_only_what_was_printed(cli, letters):
    assert cli.run("consume", letters, "-g", letters, "-n", 2) == "a\nb\n"
    assert {"name": letters, "state": "empty"} in cli.json("group", "list")
    assert cli.run("group", "describe", letters).splitlines()[-1].split() == [letters, "0", "2", "5", "3", "-", "-"]
    assert cli.run("consume", letters, "-g", letters, "-e") == "c\nd\ne\n"
    assert cli.json("group", "describe", letters)["total_lag"] == 0
    cli.run("group", "delete", letters)
    assert "does not exist" in cli.failure("group", "describe", letters)
    assert letters in cli.failure("group", "delete", letters)


def test_reset_by_position_and_time(cli, letters):
    assert "name a topic" in cli.failure("group", "reset", letters, "--to", "end")
    cli.run("group", "reset", letters, "--to", "@2040-01-01T00:00:02", "-t", letters)
    assert offsets(cli, letters) == [(1, 4), (0, 0)]
    planned = cli.json("group", "reset", letters, "--to", "end", "-p", 0, "--dry-run")
    assert planned == [{"topic": letters, "partition": 0, "old_offset": 1, "new_offset": 5}]
    for position, expected in [("+2", 3), ("-1", 2), ("-0", 2), ("99", 5), ("start", 0)]:
        cli.run("group", "reset", letters, "--to", position)
        assert offsets(cli, letters)[0] == (expected, 5 - expected)
    cli.run("topic", "trim", letters, "--before", -1)
    assert offsets(cli, letters)[0] == (0, 1)


def test_a_group_with_members_shows_them_and_is_left_alone(cli, letters):
    consumer = Consumer({"bootstrap.servers": cli.address, "group.id": letters, "client.id": "shop\x1b"})
    try:
        consumer.subscribe([letters])
        wait_for(lambda: consumer.poll(0.05) or consumer.assignment())
        described = cli.json("group", "describe", letters)
        assert (described["state"], described["members"], described["assignor"]) == ("stable", 1, "range")
        assert cli.run("group", "describe", letters).count(r"shop\x1b") == 2
        assert "stop its consumers first" in cli.failure("group", "reset", letters, "--to", "start")
        assert "not empty" in cli.failure("group", "delete", letters)
    finally:
        consumer.close()
