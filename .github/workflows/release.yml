# A tag such as v0.1.0 drafts a release. Run by hand, it only builds the files.
name: Release

on:
  push:
    tags: ['v*']
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/matrix.yml

  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: packaging/archive source
      - name: Check that the tag is Cargo.toml's version
        if: github.ref_type == 'tag'
        run: ls "dist/php_baton-${GITHUB_REF_NAME#v}-src.tgz"
      - uses: actions/upload-artifact@v4
        with:
          name: source
          path: dist/*

  binary:
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        php: ['8.1', '8.2', '8.3', '8.4', '8.5']
        variant: [cli, zts]
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    container: php:${{ matrix.php }}-${{ matrix.variant }}-bookworm
    steps:
      # Without git, checkout downloads `git archive`, which is only the Composer library.
      - run: apt-get update -qq && apt-get install -qq --no-install-recommends git
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: dtolnay/rust-toolchain@stable
      - run: packaging/archive binary
      - name: Install the archive and run the flash sale
        run: |
          docker-php-ext-install pcntl
          tar -xf dist/*.tgz -C "$RUNNER_TEMP"
          cd "$RUNNER_TEMP"/baton-*
          scripts/install --no-build
          php examples/flash-sale.php
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ strategy.job-index }}
          path: dist/*

  deb:
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        image: ['debian:12', 'debian:13', 'ubuntu:22.04', 'ubuntu:24.04']
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    container: ${{ matrix.image }}
    env:
      DEBIAN_FRONTEND: noninteractive
      DEBEMAIL: ${{ github.repository_owner }}@users.noreply.github.com
    steps:
      - run: apt-get update -qq && apt-get install -qq --no-install-recommends ca-certificates curl git
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: dtolnay/rust-toolchain@stable
      - run: scripts/deb
      - name: Install the package and run the flash sale
        run: |
          apt-get install -qq ./dist/*.deb php-sqlite3
          php examples/flash-sale.php
      - uses: actions/upload-artifact@v4
        with:
          name: deb-${{ strategy.job-index }}
          path: dist/*

  publish:
    if: github.ref_type == 'tag'
    needs: [test, source, binary, deb]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: |
          sha256sum -- *.tgz *.deb >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes -- *.tgz *.deb SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
