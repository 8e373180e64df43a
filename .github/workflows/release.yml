name: Binaries

on:
  push:
    branches: [main]
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: macos-latest, platform: macos-arm64, binary: wgc }
          - { os: windows-latest, platform: windows-x86_64, binary: wgc.exe }
          # An older C library, so that the binary runs on more systems.
          - { os: ubuntu-22.04, platform: linux-x86_64, binary: wgc }
          - { os: ubuntu-22.04-arm, platform: linux-arm64, binary: wgc }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal --no-self-update && rustup default 1.95
      - run: cargo test --locked
      - run: cargo build --release --locked
      - name: Compile a real model by name
        run: target/release/wgc compile tiny -o coreml,openvino,ggml --out-dir target/tiny
      - name: Pack
        run: |
          cp target/release/${{ matrix.binary }} .
          tar -czf wgc-${{ matrix.platform }}.tar.gz ${{ matrix.binary }} README.md LICENSE-MIT LICENSE-APACHE
      - uses: actions/upload-artifact@v4
        with:
          name: wgc-${{ matrix.platform }}
          path: wgc-${{ matrix.platform }}.tar.gz

      - if: runner.os == 'macOS'
        uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - if: runner.os == 'macOS'
        id: consumers
        name: Install coremltools, whisper.cpp with Core ML, and WhisperKit
        working-directory: tests/conformance
        run: |
          pip install --constraint requirements.txt cmake coremltools ninja numpy soundfile torch transformers
          ./install-whisper-cpp "$RUNNER_TEMP/whisper.cpp" -DWHISPER_COREML=ON -DGGML_METAL=OFF
          brew install whisperkit-cli
      - if: runner.os == 'macOS'
        name: Load the packages and bundles in Core ML, and compare the numbers
        working-directory: tests/conformance
        run: python -m tools.real_coreml ../../target/release/wgc
      # Also when the numbers are off, since the words say how much that matters.
      - if: ${{ !cancelled() && steps.consumers.outcome == 'success' }}
        name: Transcribe in whisper.cpp and WhisperKit, and compare the words
        working-directory: tests/conformance
        run: python -m tools.real_consumers ../../target/release/wgc "$RUNNER_TEMP/whisper.cpp"

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes wgc-*.tar.gz
        env:
          GH_TOKEN: ${{ github.token }}
