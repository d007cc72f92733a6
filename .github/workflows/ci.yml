name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

env:
  # The CPU build of torch, which is a tenth of the size.
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  checks:
    name: ${{ matrix.name }}
    if: github.event_name != 'schedule'
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: lint, targets: lint }
          - { name: offline tests, targets: test-offline }
          - { name: live tests, targets: test-live test-twin }
          - { name: long tests, targets: test-long }
          - { name: founding scenarios, targets: test-founding }
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make ${{ matrix.targets }}

  wheels:
    if: github.event_name != 'schedule'
    strategy:
      matrix:
        machine: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.machine }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: pipx run 'cibuildwheel>=3,<4' --output-dir wheelhouse
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ runner.arch }}
          path: wheelhouse/*.whl
          if-no-files-found: error

  newest:
    name: newest DeepSpeed and TRL
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make setup
      - run: .venv/bin/pip install --upgrade deepspeed trl transformers accelerate peft
      - run: .venv/bin/zerowatch check
      # "current" is the tests' own environment, which now holds the newest releases.
      - run: .venv/bin/pytest -m live -k "not 2024-10 and not 2025-02 and not 2025-11"
