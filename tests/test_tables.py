import csv
import io

from wattledger import tables


def test_a_spreadsheet_runs_no_cell_and_numbers_stay_numbers():
    text = tables.csv_text(["a", "b", "c"], [["=1+1", " @x", -2.5], ['x,"y"', "a\r=b", None]])
    assert list(csv.reader(io.StringIO(text)))[1:] == [["'=1+1", "' @x", "-2.5"], ['x,"y"', "a\ufffd=b", ""]]


def test_a_terminal_shows_markup_and_escapes_as_text(capsys):
    tables.console().print(tables.table(["Job", "kWh"], [["[red]:smile:[/x]\x1b[2J" + "n" * 200, "1"]]))
    assert "[red]:smile:[/x]\ufffd[2J" + "n" * 200 in capsys.readouterr().out
