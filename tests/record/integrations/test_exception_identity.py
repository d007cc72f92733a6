from zerowatch._record.integrations.exceptions import _fingerprint


def first():
    raise RuntimeError


def second():
    raise RuntimeError


def fingerprint_of(function):
    try:
        function()
    except RuntimeError as error:
        return _fingerprint(error)


def test_a_later_exception_at_the_same_address_is_another_one():
    pairs = [(fingerprint_of(first), fingerprint_of(second)) for _ in range(20)]
    assert any(ours[0] == theirs[0] for ours, theirs in pairs)
    assert all(ours[3] != theirs[3] for ours, theirs in pairs)
