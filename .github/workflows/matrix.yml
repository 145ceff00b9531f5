name: Matrix

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  contract:
    name: PHP ${{ matrix.php }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        php: ['8.1', '8.2', '8.5', zts]
    container:
      image: debian:12
      # The tests kill processes, whose orphans something has to reap.
      options: --init
    steps:
      # Without git, checkout downloads `git archive`, which is only the Composer library.
      - run: apt-get update -qq && apt-get install -qq --no-install-recommends ca-certificates curl bzip2 git
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: dtolnay/rust-toolchain@stable
      - if: matrix.php == '8.1' || matrix.php == '8.5'
        uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: scripts/matrix ${{ matrix.php }}

  frameworks:
    name: Laravel and ThinkPHP
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    container:
      image: debian:12
      options: --init
    steps:
      - run: apt-get update -qq && apt-get install -qq --no-install-recommends ca-certificates curl git unzip
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The tests build the released commit.
          fetch-depth: 0
      - run: git config --global --add safe.directory "$PWD"
      - uses: dtolnay/rust-toolchain@stable
      - run: scripts/frameworks
