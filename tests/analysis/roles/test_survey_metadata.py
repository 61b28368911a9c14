"""Metadata is set aside only if several column names identify a survey platform."""

import numpy as np
import pytest

from covey.analysis.roles.survey_metadata import find_survey_metadata
from covey.table.column_selection import Reason
from tests.roles import get_reasons, select_roles


@pytest.mark.parametrize(
    ("platform", "header"),
    [
        (
            "Qualtrics",
            "*StartDate,*Status,*Progress,*Duration (in seconds),*Finished,ResponseId,"
            "*RecipientLastName,*LocationLatitude,*UserLanguage,Q1,*Q2_Page Submit,*Q3_DO_1,"
            "Duration,What_do_you_do",
        ),
        ("Qualtrics", "*progress,*duration_in_seconds,*finished,response_id,age,status"),
        ("Qualtrics", "*Response Type,*Duration..in.seconds.,*Recorded Date,Your browser?"),
        ("SurveyMonkey", "Respondent ID,*Collector ID,*End Date,*First Name,*Custom Data 1,Age"),
        ("Google Forms", "*Timestamp,*Score,Why?,*Why? [Score],Rate these [Price],Age"),
        ("LimeSurvey", "id,*submitdate,*lastpage,*startlanguage,*seed,G01Q01,*interviewtime"),
    ],
)
def test_metadata_of_each_platform(platform, header):
    names = header.split(",")
    metadata = find_survey_metadata([name.lstrip("*") for name in names])
    assert metadata.platform == platform
    assert metadata.columns == tuple(name[1:] for name in names if name.startswith("*"))


@pytest.mark.parametrize(
    "header",
    [
        "Duration,Status,Age,Amount",
        "Task,StartDate,EndDate,Status,Progress,Duration,Finished",
        "StartDate,EndDate,Duration (in seconds),LocationLatitude,LocationLongitude",
        "DistributionChannel,Status,StartDate,Revenue",
        "RespondentID,First Name,Last Name,Age",
        "Timestamp,Score,Temperature",
        "Timestamp,Score,Temperature [C],Pressure [hPa]",
        "Seed,Yield,ID,Last page",
    ],
)
def test_other_tables_have_no_metadata(header):
    assert find_survey_metadata(header.split(",")) is None


def test_metadata_is_hidden_unless_requested():
    rng = np.random.default_rng(0)
    names = ["Progress", "Duration (in seconds)", "LocationLatitude", "Q1", "Q2"]
    table = {
        "RecipientLastName": [f"Name{row}" for row in range(40)],
        "ResponseId": [f"R_{row}" for row in range(40)],
    } | {name: rng.normal(size=40) for name in names}
    selection = select_roles(table, kinds={"Progress": "numeric"})
    hidden = ["RecipientLastName", "Duration (in seconds)", "LocationLatitude"]
    expected = dict.fromkeys(hidden, Reason.SURVEY_METADATA) | {"ResponseId": Reason.ID}
    assert get_reasons(selection) == expected
    assert selection.hidden == set(hidden)
    assert selection.row_naming.column == "ResponseId"
