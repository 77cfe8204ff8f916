"""Decides who a client is (TLS, SASL), and what it may do (ACLs).

`AccessControl` is the stored users and ACLs. The `Gate` enforces them for one broker, and a `ClientSession` is one
connection's standing with it. A principal is the name by which ACLs know a client, such as `User:alice`.
"""
