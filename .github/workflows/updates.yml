# Each week: upgrade the locks, certify every variant with them and the newest torch too, and open
# a pull request. In the repository's settings, let Actions create pull requests.
name: updates

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  lock:
    runs-on: ubuntu-24.04
    outputs:
      variants: ${{ steps.list.outputs.variants }}
    steps:
      - uses: actions/checkout@v7
      - run: scripts/bootstrap update
      - run: cat dist/updates.md >> "$GITHUB_STEP_SUMMARY"
      - id: list
        run: scripts/bootstrap list >> "$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v7
        with:
          name: locks
          path: |
            recipes/
            dist/updates.md

  certify:
    needs: lock
    runs-on: ${{ vars.TORCHKILN_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        variant: ${{ fromJSON(needs.lock.outputs.variants) }}
        include:
          - variant: newest-torch
    env:
      VARIANT: ${{ matrix.variant }}
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/prepare-runner
      - uses: actions/download-artifact@v8
        with:
          name: locks
      - run: scripts/bootstrap "certify-$VARIANT"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: certificate-${{ matrix.variant }}
          path: dist/${{ matrix.variant }}/certificate.json

  propose:
    needs: [lock, certify]
    if: ${{ !cancelled() && needs.lock.result == 'success' }}
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          name: locks
      - uses: actions/download-artifact@v8
        with:
          pattern: certificate-*
          path: dist/certificates
      - run: scripts/bootstrap report -- dist/certificates/*/ --format markdown >> "$GITHUB_STEP_SUMMARY"
        continue-on-error: true # there is none if every build failed
      - run: scripts/bootstrap docs
      - run: scripts/propose-updates "$RESULT" "$RUN"
        env:
          GH_TOKEN: ${{ github.token }}
          RESULT: ${{ needs.certify.result }}
          RUN: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}
