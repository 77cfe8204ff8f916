"""Where the scenarios may differ: each subject in the table of docs/reference/compatibility.md, and what it excuses."""

KNOWN = {
    "A refused batch": (
        r"(cut short|two batches|no bytes|a plain batch inside the transaction|the old one sends|a delayed write) "
        r".*\.log_start_offset: Emberlog (0|-1), Kafka (0|-1)$"
    ),
    "A resent batch": r"(resend \d|a resend of .*) \(.*\.log_append_time: Emberlog -1,",
    "A resend after a restart": r"a resend of the oldest of five .*Emberlog ('none'|0), Kafka ('out_of_order|-1)",
    "A producer's age": r"producers .*\.last_timestamp: Emberlog 'now', Kafka 1000$",
    "`segment.bytes`": r"small segments .*\.error_code: Emberlog 'none', Kafka 'invalid_config'$",
    "Broker settings": r"a broker's setting .*\.error_code: Emberlog 'invalid_request', Kafka 'none'$",
    "Leader epochs": r"(the stable offset|the leader epoch).* \(list_offsets .*\.leader_epoch: Emberlog 0,",
}
