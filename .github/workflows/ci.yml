name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *"

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    # The commands fetch from Debian 12, and the lab needs to load programs and make cgroups.
    container:
      image: rust:1.95-bookworm
      options: --privileged --cgroupns=host --pid=host
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # `cargo xtask upgrade` builds the last release from the history.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
      - run: cargo xtask upgrade && cargo xtask model && cargo xtask vm --check && cargo xtask kubernetes --check
        if: github.event_name == 'schedule'
      # The demo as a newcomer builds it. `.ci/run` uses the optimised build.
      - run: cargo xtask demo
        if: github.event_name == 'schedule'
      - run: cargo xtask advisories
        if: github.event_name == 'schedule'
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: target/dist
