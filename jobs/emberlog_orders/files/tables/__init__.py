"""Finds the rows and columns in a CSV file, a JSON Lines file or a workbook."""
