name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  run:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    # .ci/run installs its tools as root on Debian 12, with apt and micromamba.
    container:
      image: golang:1.26-bookworm
      # Tests kill Postgres, whose orphans need reaping. Chromium needs the shared memory.
      options: --init --shm-size=1g
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Own the checkout, or git refuses to read it
        run: chown -R root:root .
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: |
            /go/pkg/mod
            ~/.cache/go-build
            /var/cache/pgcast-ci
          key: ci-${{ hashFiles('go.sum', '.ci/*') }}
          restore-keys: ci-
      - run: .ci/run
