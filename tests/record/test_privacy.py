import subprocess
import time

import pytest

from tests.expectations import RECORDINGS
from zerowatch._sharing.credentials import scrub_config, without_credentials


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


def failed(*command):
    return str(subprocess.CalledProcessError(1, list(command) if command[1:] else command[0]))


@pytest.mark.parametrize(
    "message",
    [
        failed("python", "eval.py", "--hf_token", "Zq9Zq", "--seed", "1"),
        failed("python", "eval.py", "--password", "Zq9 Zq9"),
        failed("python", "eval.py", "--password", "it's\"Zq9"),
        failed("python", "eval.py", "--password=Zq9"),
        failed("eval.py --hf_token Zq9 --seed 1"),
        failed("eval.py --db-password 'Zq9 Zq9' --seed 1"),
        failed("eval.py --token Zq9"),
        failed("eval.py --mlflow-token Zq9Zq9Zq9Zq9"),
        failed("curl", "-u", "me:Zq9", "localhost"),
        failed("docker login -u me -p Zq9"),
        failed("wandb", "login", "9" * 40).replace("9" * 40, "c0ffee" + "9" * 34),
        "bad settings: user: me, password: Zq9",
        "bad settings: {'db_password': 'Zq9 Zq9', 'port': 1}",
        r'bad body: "{\"client_secret\": \"Zq9\"}"',
        "bad settings: AWS_SECRET_ACCESS_KEY = Zq9/Zq9+",
        "bad settings: HF_TOKEN=Zq9",
        "401 with Authorization: Basic Zq9Zq9==",
        "401 with {'Authorization': 'Token Zq9', 'X-Api-Key': 'Zq9', 'Cookie': 'a=Zq9; b=Zq9'}",
        "403 for https://a.blob.example/c?sv=2024&sig=Zq9%2BZq9Zq9%3D&se=1",
        "403 for https://b.example/o?X-Amz-Signature=Zq9Zq9Zq9&X-Amz-Security-Token=Zq9Zq9",
        "bad string AccountName=a;AccountKey=Zq9+Zq9/==;EndpointSuffix=example",
        "404 for https://hooks.slack.com/services/T01/B01/Zq9Zq9",
        "404 for https://hooks.slack.com/triggers/E01/1/Zq9Zq9",
        "404 for https://discord.com/api/webhooks/1/Zq9-Zq9",
        "404 for https://corp.webhook.office.com/webhookb2/a@b/IncomingWebhook/Zq9",
        "Max retries exceeded with url: /services/T01/B01/Zq9Zq9 (Caused by None)",
        "404 for https://api.telegram.org/bot1:Zq9Zq9Zq9Zq9Zq9Zq9/sendMessage",
        "cannot reach https://me:a@Zq9@example.org/x",
        "cannot reach redis://:Zq9/Zq9@example.org/0",
        "cannot clone https://Zq9Zq9Zq9Zq9Zq9Zq9Zq9@example.org/x",
        "bad key -----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\n\nZq9\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_a_credential_is_known_by_its_name_or_its_place(message):
    scrubbed = without_credentials(message)
    assert ("Zq9" in scrubbed, "c0ffee" in scrubbed, "[removed]" in scrubbed) == (False, False, True)
    assert scrubbed[:3] == message[:3]


@pytest.mark.parametrize(
    "piece",
    [
        "eyJ-",
        "://a:",
        "://",
        "--",
        "--a",
        "password=.",
        "token:",
        "token='",
        "login ",
        "http://",
        "-u ",
        "a",
        ".",
        "\\",
    ],
)
@pytest.mark.parametrize("start", ["", "password: '", "https://", "password="])
def test_no_text_makes_the_search_slow(start, piece):
    began = time.process_time()
    without_credentials(start + piece * (80_000 // len(piece)))
    assert time.process_time() - began < 0.5


def test_no_stored_message_is_changed():
    lines = {line for path in RECORDINGS.glob("*.log") for line in path.read_text().splitlines()}
    assert len(lines) > 1000
    assert [line for line in lines if len(line) < 20_000 and without_credentials(line) != line] == []


@pytest.mark.parametrize(
    "message",
    [
        failed("train.py", "--max_new_tokens", "512", "--tokenizer", "gpt2-medium", "--pad_token", "<|endoftext|>"),
        "Set pad_token='<|endoftext|>', or pass `token=<your_token>` or use_auth_token=True",
        "Missing key(s) in state_dict: 'embed_tokens.weight'. KeyError: 'password'. Unexpected token: }",
        "store->get('0') got error: wait timeout after 60000ms, keys: /default_pg/0//cuda//0",
        "cannot reach tcp://node1:29500 or https://example.org:443/models/x@main",
        "See https://pytorch.org/docs/stable/ddp_comm_hooks.html and /env/torch/utils/hooks/x.py",
        "The backward pass: a function with the signature: (Tensor input, Tensor weight)",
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


def test_a_config_holds_no_credential_in_a_key_or_a_type():
    config = {"s3://me:Zq9@bucket": True, "optimizer": {"type": "AdamW"}, "sink": {"type": "password=Zq9"}}
    assert scrub_config(config) == {
        "s3://[removed]@bucket": True,
        "optimizer": {"type": "AdamW"},
        "sink": {"type": "password=[removed]"},
    }
