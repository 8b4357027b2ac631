from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from envforge.lock.layering import GROUP_BYTES, MAX_SIZE_GROUPS, groups_by_size


@given(st.lists(st.integers(0, 3 * GROUP_BYTES), max_size=60))
def test_only_the_first_group_can_be_several_packages_over_the_limit(numbers):
    sizes = {f"package{index}": size for index, size in enumerate(numbers)}
    groups = groups_by_size(sizes)
    members = Counter(groups.values())
    assert groups.keys() == sizes.keys() and sorted(members) == list(range(min(len(members), MAX_SIZE_GROUPS)))
    for number, count in members.items():
        total = sum(size for name, size in sizes.items() if groups[name] == number)
        assert count == 1 or total <= GROUP_BYTES or (number == 0 and len(members) == MAX_SIZE_GROUPS)
    assert all(groups[a] <= groups[b] for a in sizes for b in sizes if sizes[a] > sizes[b])
