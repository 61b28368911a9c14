import numpy as np
import pytest

import covey


def get_reason(name, values):
    table = {name: [*values] * 10, "amount": np.linspace(0.5, 9.5, 10 * len(values))}
    return covey.TableEncoder().fit(table).roles_[0].reason


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("channel", ["post", "phone", "none", "ann@example.org"]),
        ("owner", ["zoë@bücher.example", "li@example.org"]),
        ("note", ["none", "call +44 (0)20 7946 0958 first"]),
        ("a", ["202-555-0143", "202.555.0144 x12"]),
        ("a", ["06 12 34 56 78", "030/12345678", "(02) 9876 5432"]),
        ("a", ["07911123456", "07911123457"]),
        ("Teléfono", ["555-0143", "555-0144"]),
        ("phone_number", [2025550143, 2025550199, 3125550101]),
        ("smartphone_number", [2025550143, 2025550199, 3125550101]),
        ("Mobile No.", [9876543210, 9876543219, 9123456780]),
    ],
)
def test_contact_column_is_excluded(name, values):
    assert get_reason(name, values) == "email addresses or phone numbers"


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("has_phone", ["yes", "no"]),
        ("phone", [0, 1, 2]),
        ("contact", ["cellular", "telephone"]),
        ("revenue_mobile", [12_000_000, 45_000_000, 7_000_000]),
        ("iPhone", [46_222_000_000, 69_138_000_000, 39_296_000_000]),
        ("users_smartphone", [2_100_000, 3_400_000, 4_500_000]),
        ("population", [1_400_000_000, 1_380_000_000, 2_025_550_143]),
        ("package", ["react@18.2.0", "vue@3.4.1", "@handle"]),
        ("change", ["+1234567.891", "flat"]),
        ("zone", ["UTC+01:00", "UTC+05:30"]),
        ("area", ["02134-1234", "02139-4307"]),
        ("book", ["978-0-306-40615-7", "0-306-40615-2"]),
        ("host", ["192.168.100.200", "10.0.0.1"]),
        ("band", ["100 000-250 000", "250 000-500 000"]),
    ],
)
def test_similar_column_is_used(name, values):
    assert get_reason(name, values) is None
