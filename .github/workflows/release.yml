# A version tag publishes every variant, signed, with its SIF, certificate and SBOM.
# Read docs/nvidia-terms.md first. Until TORCHKILN_REPOSITORY is set, only the wheel is built.
#
#   variable TORCHKILN_REPOSITORY    HOST/NAME, in lower case
#   variable TORCHKILN_RUNNER        the label of a GPU runner; without one, see docs/releasing.md
#   secrets REGISTRY_USER, REGISTRY_PASSWORD    for any registry but GitHub's own
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  package:
    runs-on: ubuntu-24.04
    outputs:
      variants: ${{ steps.list.outputs.variants }}
    steps:
      - uses: actions/checkout@v7
      - run: scripts/bootstrap lint dist
      - id: list
        run: scripts/bootstrap list >> "$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-and-zipapp
          path: dist/

  publish:
    needs: package
    if: vars.TORCHKILN_REPOSITORY != ''
    runs-on: ${{ vars.TORCHKILN_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 120
    permissions:
      contents: read
      packages: write
      id-token: write # to sign as this workflow, with no key
    strategy:
      fail-fast: false
      matrix:
        variant: ${{ fromJSON(needs.package.outputs.variants) }}
    env:
      VARIANT: ${{ matrix.variant }}
      REPOSITORY: ${{ vars.TORCHKILN_REPOSITORY }}
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/make-room
      - name: Log in
        env:
          LOGIN: ${{ secrets.REGISTRY_USER || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: docker login "${REPOSITORY%%/*}" --username "$LOGIN" --password-stdin <<< "$PASSWORD"
      - run: scripts/bootstrap --install-engine "release-$VARIANT" -- "$REPOSITORY" --allow-no-gpu
      - if: ${{ always() }}
        run: docker logout "${REPOSITORY%%/*}"
