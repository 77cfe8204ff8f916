"""The validator between the capture and the tables, for the kill test."""

from emberlog import PASS, App, Validator, fail


class NotOverdrawn(Validator):
    def check(self, account):
        return PASS if account.balance >= 0 else fail("overdrawn")


if __name__ == "__main__":
    app = App("accounts", max_restarts=100)
    app.validate(
        "changes", format="debezium", id="id", validators=[NotOverdrawn()], into="status", passed="valid"
    ).run()
