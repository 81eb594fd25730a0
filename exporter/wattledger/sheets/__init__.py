"""Time series in CSV files, as people and spreadsheets really save them."""

from wattledger.sheets.sheet import Column, Sheet, read_sheet

__all__ = ["Column", "Sheet", "read_sheet"]
