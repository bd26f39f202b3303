"""The plan of a write, with no database."""

import pytest

from pyindex import ConflictError
from pyindex.ingest.plan import Existing, Listing, plan_write
from pyindex.ingest.reading import Labels, PreparedSample


def files(**contents):
    """A corpus's files, from names such as ada_1 for the path ada/1."""
    paths = {name.replace("_", "/"): content for name, content in contents.items()}
    return [
        PreparedSample(p, p, Labels(p[:3], None, None), content, b"x")
        for p, content in paths.items()
    ]


def synced(before, after):
    first = plan_write(before, Existing(corpus_id=1))
    listed = {Listing.stored_in(row).path: row for row in first.inserts.values()}
    existing = Existing(
        next_sample_id=100,
        next_identity_id=100,
        identity_ids={name: id_ for id_, name in first.new_identities.items()},
        by_key=listed,
        same_content=list(listed.values()),
        corpus_id=1,
        listed=listed,
        vanished=[row for path, row in listed.items() if path not in {s.key for s in after}],
    )
    return plan_write(after, existing, prune=True)


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (files(ada_1=1, ada_2=2), {"unchanged": ["ada/1", "ada/2"]}),
        (
            files(ada_1=3, bob_1=4),
            {"replaced": ["ada/1"], "added": ["bob/1"], "removed": ["ada/2"]},
        ),
        (files(ada_2=1), {"moved": {"ada/1": "ada/2"}, "removed": ["ada/2"]}),
        (files(ada_1=2, ada_2=1), {"moved": {"ada/1": "ada/2", "ada/2": "ada/1"}}),
        (
            files(ada_1=3, ada_2=1, ada_3=2),
            {"added": ["ada/1"], "moved": {"ada/1": "ada/2", "ada/2": "ada/3"}},
        ),
    ],
)
def test_files_are_followed_by_content_and_then_by_path(after, expected):
    plan = synced(files(ada_1=1, ada_2=2), after)
    assert {name: keys for name, keys in vars(plan.changes).items() if keys} == expected
    assert plan.keys == [sample.key for sample in after]


def test_copies_that_move_stay_with_their_identities():
    plan = synced(files(ada_1=1, bob_1=1), files(bob_2=1, ada_2=1))
    assert plan.changes.moved == {"ada/1": "ada/2", "bob/1": "bob/2"}


def test_a_file_that_another_identity_has_is_a_twin_but_one_that_moved_there_is_not():
    ((first, second),) = synced(files(ada_1=1), files(ada_1=1, bob_1=1)).twins.values()
    assert (first.key, second.key) == ("ada/1", "bob/1")
    assert synced(files(ada_1=1), files(bob_1=1)).twins == {}


def test_a_taken_key_gets_a_suffix_unless_the_caller_chose_it():
    chosen = files(ada_1=1) + files(ada_1=1) + files(ada_1=2)
    keys = plan_write([sample._replace(key=None) for sample in chosen], Existing()).keys
    assert (keys[:2], keys[2][:6]) == (["ada/1", "ada/1"], "ada/1~")
    with pytest.raises(ConflictError, match="key 'ada/1'"):
        plan_write(chosen, Existing())
