collect_ignore_glob = ["*/tutorial"]  # a release's own tests run in a process of their own
