# Builds and certifies every variant. Hosted runners have no GPU, so their certificates are
# `no-gpu`. Set the repository variable TORCHKILN_RUNNER to the label of a GPU runner for `gpu` ones.
name: images

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  matrix:
    runs-on: ubuntu-24.04
    outputs:
      variants: ${{ steps.list.outputs.variants }}
    steps:
      - uses: actions/checkout@v7
      - run: scripts/bootstrap lint tests -- tests/unit
      - id: list
        run: scripts/bootstrap list >> "$GITHUB_OUTPUT"

  certify:
    needs: matrix
    # A pull request can edit this line. What keeps it off your runner is scripts/guard-runner.sh.
    runs-on: ${{ github.ref == 'refs/heads/main' && vars.TORCHKILN_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        variant: ${{ fromJSON(needs.matrix.outputs.variants) }}
    env:
      VARIANT: ${{ matrix.variant }}
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/prepare-runner
      - run: scripts/bootstrap "certify-$VARIANT"
      - if: ${{ !cancelled() }}
        run: scripts/bootstrap report -- "dist/$VARIANT" --format markdown >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: certificate-${{ matrix.variant }}
          path: dist/${{ matrix.variant }}/certificate.json
