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
          - { os: macos-15-intel, platform: macos-x86_64, binary: wgc }
          - { os: windows-latest, platform: windows-x86_64, binary: wgc.exe }
          - { os: ubuntu-latest, platform: linux-x86_64, binary: wgc }
          - { os: ubuntu-24.04-arm, platform: linux-arm64, binary: wgc }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal --no-self-update && rustup default 1.95
      - run: cargo test --locked
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install --constraint tests/conformance/requirements.txt maturin ziglang
      # zig links against glibc 2.17, which distributions have had since 2014.
      - if: runner.os == 'Linux'
        run: maturin build --release --strip --out dist --zig --compatibility manylinux2014
      - if: runner.os != 'Linux'
        run: maturin build --release --strip --out dist
      - run: PYTHON=python .ci/try-wheel dist/*.whl
      - name: Pack the wheel's binary as an archive too
        run: |
          python -m zipfile --extract dist/*.whl target/wheel
          install target/wheel/*.data/scripts/${{ matrix.binary }} .
          tar -czf dist/wgc-${{ matrix.platform }}.tar.gz ${{ matrix.binary }} README.md LICENSE-MIT LICENSE-APACHE
      - uses: actions/upload-artifact@v4
        with:
          name: wgc-${{ matrix.platform }}
          path: dist/

      - if: matrix.platform == 'macos-arm64'
        id: consumers
        name: Install coremltools, whisper.cpp with Core ML, and WhisperKit
        working-directory: tests/conformance
        run: |
          pip install --constraint requirements.txt cmake coremltools ninja numpy soundfile torch transformers
          ./install-whisper-cpp "$RUNNER_TEMP/whisper.cpp" -DWHISPER_COREML=ON -DGGML_METAL=OFF
          brew install whisperkit-cli
      - if: matrix.platform == 'macos-arm64'
        name: Load the packages and bundles in Core ML, and compare the numbers
        working-directory: tests/conformance
        run: python -m tools.real_coreml ../../wgc
      # Also when the numbers are off, since the words say how much that matters.
      - if: ${{ !cancelled() && steps.consumers.outcome == 'success' }}
        name: Transcribe in whisper.cpp and WhisperKit, and compare the words
        run: |
          export PATH="$RUNNER_TEMP/whisper.cpp/bin:$PATH"
          failed=0
          check() { ./wgc verify tiny --run --audio "$RUNNER_TEMP/whisper.cpp/jfk.wav" "$@" || failed=1; }
          check -o ggml,coreml --optimize-ane False
          check -o ggml,coreml --quantize q5_1
          for mode in True int8 palette6; do
            check -o ggml,coreml --quantize "$mode"
            check --for whisperkit --quantize "$mode"
          done
          exit "$failed"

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
      - run: sha256sum -- *.tar.gz *.whl > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes ./*
        env:
          GH_TOKEN: ${{ github.token }}
