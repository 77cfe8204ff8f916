"""Reads order and stock files as people save them, and writes the verdict file.

A file goes through three steps, which `reading` runs:

1. `tables` opens it, finds its header, and gives a `FileTable` of rows whose cells are not yet interpreted.
2. `fields` surveys all the rows to settle the table's decimal mark and date order, and then parses each cell.
3. `gathering` makes orders or stock counts of the parsed rows on disk, so that no file has to fit in memory.

Nothing that is in doubt is guessed silently. It gets a note, or an error that names the option that settles it.
"""
