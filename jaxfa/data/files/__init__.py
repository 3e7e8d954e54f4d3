"""The one reader behind `read_table` and every command."""
