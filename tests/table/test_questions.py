from covey.table.questions import format_column_names, move_option_first

QUESTION = "Which of these side dishes are served at your dinner? Select all that apply."


def test_long_question_is_abbreviated_once_per_list():
    names = [f"{QUESTION} - {option}" for option in ("Corn", "Rolls")]
    assert format_column_names(names) == "Which of these side dishes are... Corn and Rolls"
    assert move_option_first(names[0]) == "Corn (Which of these side dishes are...)"


def test_short_names_are_unchanged():
    assert format_column_names(["Pies - Apple", "q5_1"]) == "Pies - Apple and q5_1"
    assert move_option_first("Pies - Apple") == "Pies - Apple"
