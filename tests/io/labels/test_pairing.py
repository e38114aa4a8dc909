import pytest
from hypothesis import given
from hypothesis import strategies as st

from mitoshot.core.errors import LabelError
from mitoshot.io.labels.pairing import pair_names

UNNAMED = [""] * 20


def make_series(pattern, first=0, count=20):
    return [pattern.format(index) for index in range(first, first + count)]


def get_slice_indices(names, slices, **options):
    paired = pair_names(names, slices, source="labels", **options)
    return [paired.get(name) for name in names]


@pytest.mark.parametrize(
    ("names", "slices", "expected"),
    [
        (["03", "19"], make_series("{:02}"), [3, 19]),
        (
            ["03_mask", "labels_05", "07-Labels", "09_Simple Segmentation"],
            make_series("{:02}"),
            [3, 5, 7, 9],
        ),
        (["mask_003"], make_series("img_{:03}", 1), [2]),
        (["labels00000000", "labels00000007"], make_series("{:02}"), [0, 7]),
        (["3"], make_series("slice{:03}", 1), [2]),
        (["105"], make_series("run2_{:04}", 100), [5]),
        (["0", "7"], make_series("z{:04}", 100), [0, 7]),
        (make_series("labels{:04}"), make_series("{:02}", 1), list(range(20))),
        (["0", "7"], UNNAMED, [0, 7]),
        (["stack_7", "stack_20"], UNNAMED, [6, 19]),
        (["Ce\u0301lula B_mask"], ["célula a", "célula b"], [1]),
        (["cell_1_mask"], ["nucleus_1", "cell_1"], [1]),
        (["a-1"], ["a_1", "a-1"], [1]),
    ],
)
def test_matches_names_to_slices(names, slices, expected):
    assert get_slice_indices(names, slices) == expected


@pytest.mark.parametrize(
    ("names", "slices"),
    [
        (["3", "12"], UNNAMED),
        (["labels0005"], make_series("{:02}", 1)),
        (["0", "7"], make_series("{:02}", 1)),
        (["12"], make_series("z{:03}", 10)),
        (["3"], make_series("z{:03}", 100)),
    ],
)
def test_ambiguous_number_requires_first_slice(names, slices):
    with pytest.raises(LabelError, match="--first-slice"):
        get_slice_indices(names, slices)
    if "0" not in names:
        from_zero, from_one = (
            get_slice_indices(names, slices, first_slice=first) for first in (0, 1)
        )
        assert from_zero == [index + 1 for index in from_one]


@pytest.mark.parametrize(
    ("names", "slices"),
    [
        (["03", "25"], make_series("{:02}")),
        (["0000", "0005"], make_series("{:04}", 50)),
        (make_series("{:04}"), make_series("{:04}", 50)),
        (["liver_03"], make_series("heart_{:02}")),
        (["s2_03"], make_series("s1_{:02}")),
        (["notes"], make_series("{:02}")),
        (["0", "20"], UNNAMED),
    ],
)
def test_masks_of_other_images_match_no_slice(names, slices):
    with pytest.raises(LabelError, match="matches no slice"):
        get_slice_indices(names, slices)


def test_ignore_unmatched_skips_extra_masks():
    assert get_slice_indices(["03", "25"], make_series("{:02}"), ignore_unmatched=True) == [3, None]
    with pytest.raises(LabelError, match="00 matches no slice"):
        get_slice_indices(make_series("{:02}"), make_series("{:02}", 1), ignore_unmatched=True)


@given(st.lists(st.text("ab01_ é²٣", max_size=5), min_size=1, max_size=3), st.booleans())
def test_arbitrary_names_match_or_raise_label_error(names, named):
    try:
        indices = get_slice_indices(names, make_series("a{:02}") if named else UNNAMED)
    except LabelError:
        return
    assert all(0 <= index < 20 for index in indices)
