"""The headers of SurveyMonkey, Qualtrics and Orange."""

from pathlib import Path

import pytest

import covey
from covey.analysis.column_selection import ColumnSettings
from covey.analysis.declared_columns import apply_declarations
from covey.analysis.preprocess import preprocess_table
from covey.table.reading import open_stream
from covey.table.reading.expected_columns import ExpectedColumns

SURVEY = (
    "Respondent ID,Own a car?,Rate each:,,Which do you use?,,Gender\n"
    ",Response,Price,Speed,Bus,Train,Response\n"
) + "".join(
    f"{90 + row},{'NY'[row % 2]},{row % 5},{row % 3},Bus,,{'MF'[row % 2]}\n" for row in range(8)
)
SURVEY_NAMES = [
    *("Respondent ID", "Own a car?", "Rate each: Price", "Rate each: Speed"),
    *("Which do you use?: Bus", "Which do you use?: Train", "Gender"),
]
ORANGE_ROWS = "".join(
    f"{row * 0.37 % 1:.2f}\t{row % 3}\t{'xy'[row % 2]}\t{row % 4 + 0.5}\t{row * row % 7}\tn{row}\n"
    for row in range(12)
)


def test_questions_are_joined_with_options(read_content):
    for options in ({}, {"header": 1}, {"header": True}):
        table = read_content(SURVEY, **options).table
        assert (table.columns, table.height) == (SURVEY_NAMES, 8)
    assert read_content("Exported today\n\n" + SURVEY).table.columns == SURVEY_NAMES
    assert read_content(SURVEY, header=2).table.columns[1:3] == ["Response", "Price"]


def test_streamed_survey_has_the_same_names(tmp_path):
    (path := tmp_path / "survey.csv").write_text(SURVEY)
    assert open_stream(path).head.table.columns == SURVEY_NAMES


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Why?,How?\nResponse,Response\na,b\nc,b\n", ["Why?", "How?"]),
        ("ID,Rank these?,\n,A,B\n7,1,2\n8,2,1\n", ["ID", "Rank these?: A", "Rank these?: B"]),
        ("ID,Age,Days,\n,Response,1,2\n7,30,1,\n8,41,,2\n", ["ID", "Age", "Days: 1", "Days: 2"]),
    ],
)
def test_survey_header_variants(read_content, text, names):
    table = read_content(text).table
    assert (table.columns, table.height) == (names, 2)


@pytest.mark.parametrize(
    "text",
    [
        "week 4,week 8\nResponse,Response\nNone yet,Response\nResponse,None yet\n",
        "q1,q2,q3\nc,d,c\na,b,d\nb,a,a\n",
        "kind,format,title\ntext,string,A B\nimage,string,C D\ntext,binary,E F\n",
    ],
)
def test_answers_are_not_taken_for_header_rows(read_content, text):
    assert read_content(text).table.height == 3


def test_names_of_an_earlier_model_select_the_header(read_content):
    directory = Path(__file__).parents[2] / "analysis" / "format_1"
    model = covey.load(directory / "two_row_header.json")
    assert "Response_2" in model.encoding.schema.names
    result = model.apply(directory / "two_row_header.csv")
    assert not result.missing_columns
    assert "".join(map(str, result.labels)) == "000000100001010110010100011100"
    # Above text, the first release took the options for a respondent.
    text = "Car?,Rate each:,,Sex\nResponse,Price,Speed,Response\nNo,a,b,F\nYes,b,a,M\nNo,a,a,F\n"
    expected = ExpectedColumns(("Car?", "Rate each:", "column_3"))
    assert read_content(text, expected_columns=expected).table.columns[:3] == list(expected.names)
    expected = ExpectedColumns(tuple(SURVEY_NAMES[1:]))
    assert read_content(SURVEY, expected_columns=expected).table.columns == SURVEY_NAMES


@pytest.mark.parametrize("import_ids", ["", '"{""ImportId"":""a""}","{""ImportId"":""b""}"\n'])
def test_qualtrics_question_text_is_the_label(read_content, import_ids):
    source = read_content(f"ResponseId,Q1\nResponse ID,Why?\n{import_ids}R_1,yes\nR_2,no\n")
    assert source.table.rows() == [("R_1", "yes"), ("R_2", "no")]
    assert source.column_labels["Q1"] == "Why?"


@pytest.mark.parametrize(
    "header",
    [
        "continuous\tdiscrete\tx y\tcontinuous\tcontinuous\tstring\n\t\tclass\tweight\tmeta\t\n",
        "c\td\td\tc\tc\ts\n\t\tc\tw\ti\n",
    ],
)
def test_orange_types_and_roles_are_honored(read_content, header):
    source = read_content(f"a\tcode\tkind\tw\textra\tname\n{header}{ORANGE_ROWS}")
    assert source.table.height == 12
    preprocessed = preprocess_table(*apply_declarations(source, ColumnSettings()))
    kinds = {column.name: column.kind for column in preprocessed.encoding.schema.columns}
    assert kinds == {"a": "numeric", "code": "nominal"}
    assert (preprocessed.label, preprocessed.weight) == ("kind", "w")
    assert preprocessed.id_column == "name"
    names = ["a", "kind", "w", "extra"]
    overridden = preprocess_table(*apply_declarations(source, ColumnSettings(use=names)))
    assert (overridden.used_columns, overridden.label, overridden.weight) == (names, None, None)


@pytest.mark.parametrize("role_row", ["", "\n", "\t\t\n"])
def test_orange_header_without_roles(read_content, role_row):
    source = read_content(f"a\tb\tk\nc\tc\td\n{role_row}1.5\t2\tx\n2.5\t3\ty\n3.5\t1\tx\n")
    assert source.table.rows() == [(1.5, 2, "x"), (2.5, 3, "y"), (3.5, 1, "x")]
