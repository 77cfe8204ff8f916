"""Change capture from PostgreSQL, and Debezium's envelope, in which a change travels through a topic."""
