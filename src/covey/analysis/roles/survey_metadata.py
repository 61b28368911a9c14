"""Detection of the columns that a survey platform adds to the answers that it exports."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_SEPARATORS = re.compile(r"[\W_]+")
_MIN_DISTINCTIVE_COUNT, _MIN_MATCH_COUNT, _MIN_QUESTION_COUNT = 2, 3, 2


@dataclass(frozen=True)
class _Platform:
    """Patterns of column names. All but `per_question` match names in lowercase, unseparated."""

    name: str
    distinctive: str  # rare outside this platform's exports
    generic: str  # common in other tables, so it counts only next to the distinctive columns
    per_question: str = "(?!)"  # found anywhere in the name as written


_PLATFORMS = (
    _Platform(
        "Qualtrics",
        "responseid|responseset|responsetype|recordeddate|durationinseconds|distributionchannel|"
        "userlanguage|external(data)?reference|qrecaptchascore|qtotalduration",
        "startdate|enddate|status|ipaddress|progress|duration|finished|"
        "recipient(firstname|lastname|email)|location(latitude|longitude|accuracy)",
        r"(?i)[_.\- ](first.?click|last.?click|page.?submit|click.?count|display order)\b|"
        r"(?-i:_DO(_|$))|^Q_(RelevantID|BallotBox|Duplicate|Recaptcha|Terminate|DataPolicy)|"
        r"(^Q\d+_|meta info - )(browser|version|operating.?system|resolution)$",
    ),
    _Platform(
        "SurveyMonkey",
        r"respondentid|collectorid|customdata\d*|custom\d",
        "startdate|enddate|date(created|modified)|ipaddress|emailaddress|firstname|lastname",
    ),
    _Platform(
        "LimeSurvey",
        "submitdate|datesubmitted|lastpage|startlanguage|datelastaction",
        "id|responseid|seed|token|startdate|datestarted|datestamp|ipaddr(ess)?|ref(errer)?url",
        r"(?i)^(interviewtime|total time)$|^(group|question) ?time",
    ),
)
# Its only constant column is the timestamp, so the evidence is in the wording of the others.
_GOOGLE_FORMS = _Platform(
    "Google Forms", "timestamp", "emailaddress|username|(total)?score", r"\[(Score|Feedback)\]$"
)
_RESPONSE_ID_KEYS = ("responseid", "respondentid", "id")


@dataclass(frozen=True)
class SurveyMetadata:
    platform: str
    columns: tuple[str, ...]  # without the response id, which can name the rows


def find_survey_metadata(names: Sequence[str]) -> SurveyMetadata | None:
    """Return the metadata columns if several of the column `names` identify a platform."""
    keys = [_SEPARATORS.sub("", name).casefold() for name in names]
    for platform in _PLATFORMS:
        distinctive, generic = _match_columns(platform, keys)
        if len(distinctive) >= _MIN_DISTINCTIVE_COUNT and (
            len(distinctive) + len(generic) >= _MIN_MATCH_COUNT
        ):
            return _collect_metadata(platform, names, keys, distinctive | generic)
    if keys[0] == _GOOGLE_FORMS.distinctive and (
        sum("?" in name for name in names) >= _MIN_QUESTION_COUNT
    ):
        distinctive, generic = _match_columns(_GOOGLE_FORMS, keys)
        return _collect_metadata(_GOOGLE_FORMS, names, keys, distinctive | generic)
    return None


def _match_columns(platform: _Platform, keys: Sequence[str]) -> tuple[set[int], set[int]]:
    """Return the indices of the distinctive columns, and of the generic ones in a run with them."""
    distinctive_pattern, generic_pattern = map(re.compile, (platform.distinctive, platform.generic))
    distinctive = {index for index, key in enumerate(keys) if distinctive_pattern.fullmatch(key)}
    generic = set()
    for start in distinctive:
        for step in (-1, 1):
            index = start + step
            while 0 <= index < len(keys) and generic_pattern.fullmatch(keys[index]):
                generic.add(index)
                index += step
    return distinctive, generic


def _collect_metadata(
    platform: _Platform, names: Sequence[str], keys: Sequence[str], indices: set[int]
) -> SurveyMetadata:
    """Return the columns at `indices`, and those that `platform` adds to single questions."""
    per_question = re.compile(platform.per_question)
    columns = (
        name
        for index, (name, key) in enumerate(zip(names, keys, strict=True))
        if key not in _RESPONSE_ID_KEYS and (index in indices or per_question.search(name))
    )
    return SurveyMetadata(platform.name, tuple(columns))
