"""The command line. It parses arguments and prints, and leaves the work to the packages beside it.

Every start loads every command's module. So a command imports what it runs only when it is called, which keeps
`--help` quick and a broker small.
"""
