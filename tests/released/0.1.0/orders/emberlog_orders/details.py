"""An order must make sense on its own."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from emberlog import ColumnValidator


class Details(ColumnValidator):
    def check(self, order: Column) -> Column:
        lines = order["lines"]
        return (
            F.when(F.size(lines) == 0, "no_lines")
            .when(F.exists(lines, lambda line: line["sku"].rlike(r"(?U)^\s*$")), "empty_sku")
            .when(F.exists(lines, lambda line: line["quantity"] < 1), "quantity_below_one")
            .when(F.exists(lines, lambda line: line["unit_price"] < 0), "negative_price")
        )
