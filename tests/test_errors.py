import pytest

import pacopp_stats
from pacopp_stats.errors import PacoppError, counted, import_extra, listing, suggestion


@pytest.mark.parametrize("kind", ["Formula", "Data", "Policy", "Behavior", "Overlap"])
def test_every_error_can_be_caught_as_ours_or_as_a_value_error(kind):
    assert {PacoppError, ValueError} < set(getattr(pacopp_stats, f"{kind}Error").__mro__)


def test_lists_and_counts_read_as_in_a_sentence():
    assert [listing("abc"[:size]) for size in range(4)] == [
        "",
        "'a'",
        "'a' and 'b'",
        "'a', 'b' and 'c'",
    ]
    assert listing(range(2000), most=3) == "0, 1 and 1,998 more"
    assert [counted(1, "row"), counted(1200, "row"), counted(0, "miss")] == [
        "1 row",
        "1,200 rows",
        "0 misses",
    ]


def test_only_a_close_name_is_suggested():
    assert suggestion("SMAL", ["regular", "small"]) == " Did you mean 'small'?"
    assert suggestion("large", ["regular", "small"]) == ""


def test_a_missing_extra_says_how_to_install_it():
    with pytest.raises(PacoppError, match=r'needs not_installed.*pip install "\.\[plot\]"'):
        import_extra("not_installed.pyplot", "plot")
