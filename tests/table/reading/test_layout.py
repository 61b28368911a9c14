"""Layout of a text file: separators, titles, headers, footers and malformed input."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from covey._text import format_cli_flags
from covey.table.reading import ReadError

CLEAN_CSV = "name,age,score\nAnn,34,1.5\nBob,41,2.25\nCy,29,0.75\n"
EXPECTED_TABLE = pl.DataFrame(
    {"name": ["Ann", "Bob", "Cy"], "age": [34, 41, 29], "score": [1.5, 2.25, 0.75]}
)
HEADER, ROWS = CLEAN_CSV.split("\n", 1)

EQUIVALENT_TEXTS = {
    "clean": CLEAN_CSV,
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "pipes": CLEAN_CSV.replace(",", "|"),
    "semicolons and decimal commas": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "spaces": CLEAN_CSV.replace(",", " "),
    "aligned": "  name  age   score\n  Ann    34   1.5\n  Bob\t41   2.25 \n  Cy     29   0.75\n",
    "spaces around cells": CLEAN_CSV.replace(",", " , "),
    "a space before quotes": 'age, name, score\n34, "Ann", 1.5\n41, "Bob" , 2.25\n29, "Cy", 0.75',
    "each line quoted whole": "".join(f'"{line}"\n' for line in CLEAN_CSV.splitlines()),
    "Windows line ends": CLEAN_CSV.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN_CSV.replace("\n", "\r"),
    "doubled line ends": CLEAN_CSV.replace("\n", "\r\r\n"),
    "no last line end": CLEAN_CSV.strip(),
    "empty lines": "\n\n" + CLEAN_CSV.replace("Bob", "\n  \n,,\nBob") + "\n,,\n",
    "trailing separators": CLEAN_CSV.replace("\n", ",\n"),
    "trailing separators on rows": HEADER + "\n" + ROWS.replace("\n", ",,\n"),
    "trailing separator on the header": HEADER + ",\n" + ROWS,
    "trailing separator on one row": CLEAN_CSV.replace("2.25", "2.25,"),
    "a margin": "".join(f",{line}\n" for line in CLEAN_CSV.splitlines()),
    "title": "Scores for 2024\n\n" + CLEAN_CSV,
    "title with a word for each column": "Scores by name\n" + CLEAN_CSV.replace(",", "\t"),
    "title with a comma": "Scores, spring term\n" + CLEAN_CSV,
    "title with many commas": "Scores, by name, age, and so on, and on\n" + CLEAN_CSV,
    "title from a spreadsheet": "Scores,,\n,,\n" + CLEAN_CSV,
    "details from a spreadsheet": "Exported,2024-01-31,\nRows,3,\n,,\n" + CLEAN_CSV,
    "comments": "# exported in May, 2024\n# more\n" + CLEAN_CSV.replace("Bob", "# checked\nBob"),
    "Excel's separator line": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "group names": "Person,Results,\n" + CLEAN_CSV,
    "units": f"{HEADER}\n,years,points\n{ROWS}",
    "one unit": f"{HEADER}\n,(years),\n{ROWS}",
    "repeated header": CLEAN_CSV.replace("Cy", HEADER + "\nCy"),
    "totals": CLEAN_CSV + "Total,104,4.5\nAverage,34.67,1.5\n",
    "totals with no label": CLEAN_CSV + ",104,4.5\n",
    "one total with no label": CLEAN_CSV + ",,4.5\n",
    "totals with any label": CLEAN_CSV + "All pupils,104,4.5\n",
    "a sum beside a rounded mean": CLEAN_CSV + "TOTAL (n=3),35,4.5\n",
    "statistics": CLEAN_CSV + "\nMean,34.7,1.5\nSD,6.03,0.75\nMin,29,0.75\nMax,41,2.25\n",
    "a source right under the totals": CLEAN_CSV + "Total,104,4.5\nSource: a survey,,\n",
    "totals first": f"{HEADER}\nWhole class,104,4.5\n{ROWS}",
    "pandas' two levels of names": ",age,score\n,mean,max\nname,,\n" + ROWS,
    "footnote": CLEAN_CSV + "\nSource: a survey, 2024\n",
    "footnote from a spreadsheet": CLEAN_CSV + ",,\nSource: a survey,,\n",
    "code fence": f"```csv\n{CLEAN_CSV}```\n",
    "Markdown": "| name | age | score |\n|---|--:|--:|\n"
    + "".join(f"| {line.replace(',', ' | ')} |\n" for line in ROWS.splitlines()),
    "psql": f"{HEADER}\n-----+----+-----\n{ROWS}(3 rows)\n".replace(",", " | "),
    "savetxt": "# " + CLEAN_CSV.replace(",", " "),
}


@pytest.mark.parametrize("text", EQUIVALENT_TEXTS.values(), ids=EQUIVALENT_TEXTS)
def test_layout_variants_parse_to_same_table(read_content, text):
    result = read_content(text)
    assert_frame_equal(result.table, EXPECTED_TABLE, check_column_order=False)
    assert result.as_typed().columns == result.table.columns
    assert result.as_typed()["age"].str.strip_chars().to_list() == ["34", "41", "29"]


@pytest.mark.parametrize(
    ("case", "expected_note"),
    [
        ("title", "Skipped 1 line above the table, starting with 'Scores for 2024'"),
        ("units", "Took line 2 ('years points') for a part"),
        ("totals", "Skipped the row 'Total 104 4.5'"),
        ("footnote", "below the table"),
        ("comments", "1 comment line"),
        ("repeated header", "1 repeat of the header"),
        ("empty lines", "3 empty rows"),
        ("semicolons and decimal commas", "decimal comma"),
    ],
)
def test_skipped_lines_are_reported(read_content, case, expected_note):
    assert any(expected_note in note for note in read_content(EQUIVALENT_TEXTS[case]).notes)


def test_clean_file_has_no_notes(read_content):
    assert read_content(CLEAN_CSV).notes == ()


@pytest.mark.parametrize(
    "text",
    [
        "1,2,3\n4,5,6\n",
        "5.1,3.5,setosa\n4.9,3.0,setosa\n",
        ",3.5,1.4\n4.9,3.0,1.2\n4.7,3.2,1.3\n",
        "?,?,a\n1,2,a\n3,4,b\n",
        "democrat,n,y\nrepublican,n,y\ndemocrat,y,n\n",
        "1,5;2,5\n3,5;4,1\n",
        '18.0  8\t"chevrolet malibu"\n15.0  8\t"buick 320"\n',
        "1999,2001\n1987,2010\n",
        "7\n8\n",
        "".join(",".join(str(abs(i - j)) for j in range(9)) + "\n" for i in range(9)),
        "1,2\n",
        "#1,5\n#2,6\n#3,7\n",
    ],
)
def test_headerless_file_keeps_first_row(read_content, text):
    result = read_content(text)
    assert result.table.height == text.count("\n")
    assert result.table.columns[0] == "column_1"
    assert not result.has_header
    assert "looks like data" in result.notes[0]


@pytest.mark.parametrize(
    ("text", "expected_columns"),
    [
        ("country,2019,2020\nPeru,1.5,1.6\nChad,2.5,2.4\n", ["country", "2019", "2020"]),
        ("0,1,2\n0.5,0.1,0.7\n0.2,0.9,0.3\n", ["0", "1", "2"]),
        ("shop,2024-01-01,2024-02-01\nA,1,2\nB,4,5\n", ["shop", "2024-01-01", "2024-02-01"]),
        (
            "nm,7.5,7,6.5,6,5.5,5,4.5\nA,1,3,2,4,1,2,3\n",
            ["nm", "7.5", "7", "6.5", "6", "5.5", "5", "4.5"],
        ),
        ('"1" "2"\n"1" 0 1.5\n"2" 1.5 0\n', ["row_name", "1", "2"]),
        (",0\n0,1.5\n1,2.5\n", ["row_name", "0"]),
        ("Leaf length  Kind\n5.1          red oak\n4.9          elm\n", ["Leaf length", "Kind"]),
        ("id,1,2,3\n7,0,1,1\n8,1,0,1\n", ["id", "1", "2", "3"]),
        ("party,vote\nleft,y\nright,n\nleft,n\n", ["party", "vote"]),
        ("Email,Phone,id\nEmail,,1\n,Phone,2\nEmail,Phone,3\n", ["Email", "Phone", "id"]),
        ("a,a,a_2,\n1,2,3,4\n", ["a", "a_3", "a_2", "column_4"]),
        ('"two\nlines", padded \n1,2\n', ["two lines", "padded"]),
        ("*,^a$,a\n1,2,x\n3,4,y\n", ["*", "^a$", "a"]),
        ("id,Rate,,\n,Price,Taste,Size\n7,1,2,3\n8,4,5,1\n", ["id", "Price", "Taste", "Size"]),
        ("id,age,Rate,\n,,Price,Taste\n7,1,2,3\n8,4,5,1\n", ["id", "age", "Rate", "Taste"]),
        ("t,t,n\n(s),(min),-\n60,1,3\n120,2,1\n", ["t (s)", "t (min)", "n"]),
        ("#,name\n1,Ann\n2,Bob\n", ["#", "name"]),
        ("# of cars,age\n1,30\n2,40\n", ["# of cars", "age"]),
    ],
)
def test_header_is_detected(read_content, text, expected_columns):
    assert read_content(text).table.columns == expected_columns


@pytest.mark.parametrize(
    ("text", "expected_values"),
    [
        ("name\nAnn Lee\nBo Li\n", ["Ann Lee", "Bo Li"]),
        ("price\n1,5\n2,25\n", [1.5, 2.25]),
        ("price in euros\n1.5\n2.25\n", [1.5, 2.25]),
        ("n\n1\n\n2\n", [1, 2]),
        ('place\n"Paris, FR"\nOslo\n', ["Paris, FR", "Oslo"]),
    ],
)
def test_single_column_file(read_content, text, expected_values):
    assert read_content(text).table.rows() == [(value,) for value in expected_values]


@pytest.mark.parametrize(
    "text",
    [
        '"","x","y"\n"1",0.5,3\n"2",1.5,4\n',
        '"x" "y"\n"1" 0.5 3\n"2" 1.5 4\n',
        "x\ty\n1\t0.5\t3\n2\t1.5\t4\n",
        ",x,y\n1,0.5,3\n2,1.5,4\n",
    ],
)
def test_r_and_pandas_row_names_are_text(read_content, text):
    result = read_content(text)
    assert result.row_names == "row_name"
    assert result.table.to_dict(as_series=False) == {
        "row_name": ["1", "2"],
        "x": [0.5, 1.5],
        "y": [3, 4],
    }


@pytest.mark.parametrize("names", [["Oslo", "Rome", "Bern"], ["305", "101", "207"]])
def test_distance_matrix_keeps_row_and_column_names(read_content, names):
    a, b, c = names
    table = read_content(f",{a},{b},{c}\n{a},0,2,3\n{b},2,0,4\n{c},3,4,0\n").table
    assert table.columns == ["row_name", *names]
    assert table.rows() == [(a, 0, 2, 3), (b, 2, 0, 4), (c, 3, 4, 0)]


@pytest.mark.parametrize(
    "row", ["Total,7,9.5", "Dee,,", "\nDee Lee,,", "NA,NA,NA", "#4,5,1.5", "name,1,1.5", "-,-,-"]
)
def test_atypical_last_row_is_not_footer(read_content, row):
    assert read_content(f"{CLEAN_CSV}{row}\n").table.height == 4


@pytest.mark.parametrize("row", ["Dee,,", "Dee,unknown,secret", ",,1.5", "NA,NA,NA", ",old,"])
def test_atypical_first_row_is_not_header(read_content, row):
    table = read_content(f"{HEADER}\n{row}\n{ROWS}").table
    assert (table.columns, table.height) == (EXPECTED_TABLE.columns, 4)


@pytest.mark.parametrize(
    "text",
    [
        "n,bytes\n" + "".join(f"{2**n},{8 * 2**n}\n" for n in range(16)),
        "n\n1\n2\n3\n6\n",
        "a,b\n0,0\n1,1\n0,0\n0,0\n1,1\n",
        "film,stars\nUp,2\nJaws,4\nHeat,3\nMean Girls,3\n",
        "name,x\nAnn,2\nBob,4\nMin,2\nMax,4\n",
    ],
)
def test_coincidental_summary_rows_are_kept(read_content, text):
    assert read_content(text).table.height == text.count("\n") - 1


@pytest.mark.parametrize("answer", ["yes", "7"])
def test_qualtrics_header_rows_are_skipped(read_content, answer):
    ids = '"{""ImportId"":""_recordId""}","{""ImportId"":""QID1""}"'
    table = read_content(f"ResponseId,Q1\nResponse ID,Why?\n{ids}\n" + f"R_1,{answer}\n" * 5).table
    assert (table.columns, table["ResponseId"].to_list()) == (["ResponseId", "Q1"], ["R_1"] * 5)


@pytest.mark.parametrize("names", [",Unnamed: 0", "Unnamed: 0.1,Unnamed: 0", ",...1"])
def test_index_saved_twice_is_text(read_content, names):
    assert read_content(f"{names},x\n0,17,1.5\n1,4,2.5\n").table.row(0) == ("0", "17", 1.5)


def test_multi_select_row_is_not_repeated_header(read_content):
    table = read_content("Email,Phone\nEmail,\n,Phone\nEmail,Phone\n").table
    assert table.rows() == [("Email", None), (None, "Phone"), ("Email", "Phone")]


def test_escaped_and_unescaped_quotes(read_content):
    table = read_content('a,b\n5" nail,1\n"say ""hi"",\n\nthen go",2\n6" nail,3\n').table
    assert table.rows() == [('5" nail', 1), ('say "hi",\n\nthen go', 2), ('6" nail', 3)]


def test_file_truncated_inside_quotes_raises(read_content):
    complete_rows = '"a","b"\n' + '"1","x"\n' * 300
    for truncated_row in ('"', '"2', '"2","', '"2","y', '"2","y""'):
        with pytest.raises(ReadError, match="Line 302"):
            read_content(complete_rows + truncated_row)


def test_long_field_is_read(read_content):
    assert len(read_content(f"a,b\n{'word ' * 50_000}x,1\ny,2\n").table[0, "a"]) == 250_001


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN_CSV + "Dee,50\nEd,1,2\n", "Line 5 .* has 2 cells, but the table has 3 columns"),
        (CLEAN_CSV + "Dee,50,1,5\n", "Line 5 .* has 4 cells"),
        (CLEAN_CSV + "Dee", "Line 5 .* has 1 cell"),
        (CLEAN_CSV + ROWS * 500 + "Dee,5\n\n" + ROWS, "Line 1,505 "),
        (CLEAN_CSV + '"two\nlines, here",1,2\nDee,5\n', "Line 7 "),
        ("1,2\n3,4,5\n6,7,8\n9,1,2\n", "Line 1 "),
        ("a,b\n1,2,3,4\n5,6,7,8\n", "Line 1 names 2 columns"),
        ("a,b,c,d\n1,2\n3,4\n", "Line 1 names 4 columns"),
        ('a,b\n1,x\n2,"y\n3,z\n4,w\n', "Line 3 opens a quotation mark"),
        ('a,b\n1,"x\n2,y\n3,"z\n4,w\n', "Line 2 opens a quotation mark"),
        (f"{CLEAN_CSV}\ntown,people,area\n{ROWS}", "Line 6 .* second table"),
        ("a,b\n" + "1,2\n" * 999 + "\nMay,\nc,d\n3,4\n", "Line 1,003 .* second table"),
        ("a,b\n" + "1,2\n" * 999 + "b,a\n3,4\n", "Line 1,001 .* second table"),
        ("gene,0,0.5,1,2\nA,3,2,4,1\nB,2,3,1,4\n", "Line 1 .* Set `header`"),
        ("k,n\na,1\nb,2\nN Total,3\nc,9\nS Total,9\nGrand Total,12\n", "Line 7 .* subtotals"),
        ("", "empty"),
        ("\n \n,,\n", "empty"),
        (HEADER, "no rows"),
        ('[{"a": 1}, {"a": 2', "JSON"),
        ("<!DOCTYPE html>\n<p>Sign in, please</p>", "HTML"),
        (",".join(["1"] * 200_001), "200,001 columns"),
    ],
    ids=lambda text: text[:30],
)
def test_malformed_file_raises_single_line_error(read_content, text, message):
    with pytest.raises(ReadError, match=f"^table.csv: .*{message}") as error_info:
        read_content(text)
    assert "\n" not in str(error_info.value)


def test_ambiguous_first_row_requires_header_option(read_content):
    text = "5.1,oops,1.4\n4.9,3.0,1.3\n4.7,3.2,1.5\n"
    with pytest.raises(ReadError, match="Line 1") as error_info:
        read_content(text)
    assert error_info.value.option == "header"
    assert "Set --header to" in format_cli_flags(str(error_info.value))
    assert read_content(text, header=False).table["column_2"].to_list() == [None, 3.0, 3.2]
    assert read_content(text, header=True).table.columns == ["5.1", "oops", "1.4"]


def test_options_override_detection(read_content):
    assert_frame_equal(
        read_content(CLEAN_CSV.replace(",", "¦"), separator="¦").table, EXPECTED_TABLE
    )
    assert_frame_equal(
        read_content(CLEAN_CSV.replace(",", "\t"), separator="tab").table, EXPECTED_TABLE
    )
    assert_frame_equal(read_content("1,2,3\n4,5,6\n" + CLEAN_CSV, header=3).table, EXPECTED_TABLE)
    assert_frame_equal(read_content(ROWS, names=EXPECTED_TABLE.columns).table, EXPECTED_TABLE)
    assert read_content(CLEAN_CSV, names=["a", "b", "c"]).table.rows() == EXPECTED_TABLE.rows()
    assert read_content(CLEAN_CSV, header=False).table.height == 4


@pytest.mark.parametrize(
    "option",
    [
        {"separator": "::"},
        {"decimal": ";"},
        {"header": 0},
        {"header": 9},
        {"names": ["a"]},
        {"names": ["a", "a", "b"]},
        {"encoding": "klingon"},
        {"date_format": "dd/mm/yyyy"},
    ],
    ids=str,
)
def test_invalid_option_is_named_in_error(read_content, option):
    with pytest.raises(ReadError) as error_info:
        read_content(CLEAN_CSV, **option)
    assert error_info.value.option in option
