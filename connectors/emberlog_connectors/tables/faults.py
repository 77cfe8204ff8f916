"""Tells a row that a database refuses from a database that can take no row just now."""

import sqlalchemy as sa

# SQLSTATEs and their classes: a bad value, a broken constraint, a view's CHECK OPTION, a value too large for an index
# or a page, and a trigger's RAISE or ASSERT.
_STATES = ("22", "23", "44", "54000", "P0001", "P0004")
# A sequence that has run out is a bad value too, and the exhaustion of transaction ids is a limit.
_NOT_THE_ROW = ("2200H",)
_WRAPAROUND = "wraparound"

# MySQL's SQLSTATE is often just HY000, so its own numbers count.
_MYSQL_ERRORS = {
    *(1048, 1062, 1216, 1217, 1451, 1452, 1586, 3819, 4025),  # NOT NULL, UNIQUE, FOREIGN KEY and CHECK
    *(1264, 1265, 1292, 1366, 1367, 1406, 1416, 1441, 1690),  # a value that does not fit its column
    *(3140, 3141, 3156, 3157),  # bad JSON
    *(1118, 1369, 1526, 1644),  # too large a row, a view's CHECK OPTION, no partition for it, and a trigger's SIGNAL
}


def is_the_row_s_fault(failure: Exception, database: str) -> bool:
    if not isinstance(failure, sa.exc.DBAPIError) or failure.orig is None:  # the value never reached the database
        return True
    error = failure.orig
    if database == "mysql":
        return bool(error.args) and error.args[0] in _MYSQL_ERRORS
    if state := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None):
        is_stuck = state in _NOT_THE_ROW or (state == "54000" and _WRAPAROUND in str(error))
        return bool(state.startswith(_STATES)) and not is_stuck
    return isinstance(failure, sa.exc.IntegrityError | sa.exc.DataError)
