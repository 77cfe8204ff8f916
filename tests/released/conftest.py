collect_ignore_glob = ["*/tutorial", "*/card_payments"]  # a release's own tests run in a process of their own
