import pytest

from zerowatch._record.privacy import scrub_config, without_credentials


@pytest.mark.parametrize(
    ("message", "secret"),
    [
        ("401 for hf_abcdefghijklmnopqrstuv", "abcdefghij"),
        ("cannot reach https://me:hunter22@example.org/x", "hunter22"),
        ("GET /run?api_key=0123456789abcdef failed", "0123456789"),
        ("refused: open-sesame-42", "sesame"),
        ("refused: tulip", "tulip"),
    ],
)
def test_credentials_leave_a_message(message, secret, monkeypatch):
    monkeypatch.setenv("SERVICE_KEY", "open-sesame-42")
    monkeypatch.setenv("DB_PASSWORD", "tulip")
    scrubbed = without_credentials(message)
    assert secret not in scrubbed
    assert scrubbed[:3] == message[:3]


@pytest.mark.parametrize(
    "message",
    [
        "The size of tensor a (1034) must match: {'ds_tensor.shape': torch.Size([38895616])}",
        "Expected bfloat16 for /data/run-7/model.safetensors, as in the prompt 'Tell me a story'",
    ],
)
def test_any_other_message_is_whole(message, monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bfloat16")
    assert without_credentials(message) == message


def test_a_config_keeps_its_numbers_and_loses_its_strings():
    config = {
        "zero_optimization": {"stage": 3, "offload_param": {"device": "cpu"}},
        "comet": {"api_key": 123, "project": "p"},
    }
    assert scrub_config(config) == {**config, "comet": {"api_key": "[removed]", "project": "[removed]"}}
