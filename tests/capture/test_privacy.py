import pytest

from zerowatch._capture.privacy import scrub_config, scrub_message


@pytest.mark.parametrize(
    ("message", "secret"),
    [
        ("401 for hf_abcdefghijklmnopqrstuv", "abcdefghij"),
        ("cannot reach https://me:hunter22@example.org/x", "hunter22"),
        ("GET /run?api_key=0123456789abcdef failed", "0123456789"),
        ("bad value tensor([[0.1234, -5.0e-3]], device='cuda:0')", "0.1234"),
        ("refused: open-sesame-42", "sesame"),
        ("refused: tulip", "tulip"),
    ],
)
def test_secrets_and_values_leave_a_message(message, secret, monkeypatch):
    monkeypatch.setenv("SOME_SETTING", "open-sesame-42")
    monkeypatch.setenv("DB_PASSWORD", "tulip")
    scrubbed = scrub_message(message)
    assert secret not in scrubbed
    assert scrubbed[:3] == message[:3]


def test_a_diagnostic_message_is_untouched():
    message = "The size of tensor a (1034) must match: {'ds_tensor.shape': torch.Size([38895616])}"
    assert scrub_message(message) == message


def test_a_config_keeps_its_numbers_and_loses_its_strings():
    config = {
        "zero_optimization": {"stage": 3, "offload_param": {"device": "cpu"}},
        "comet": {"api_key": 123, "project": "p"},
    }
    assert scrub_config(config) == {**config, "comet": {"api_key": "[removed]", "project": "[removed]"}}
