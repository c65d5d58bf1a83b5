# .github/workflows/gates.yml
name: gates

# With pull_request, a pull request could edit this very file. With pull_request_target the
# base's version runs, so no step here may run anything from the checkout outside sbx.
on: pull_request_target

permissions:
  contents: read

concurrency:
  group: gates-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  gates:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      # Set toolchains up here, before the checkout, so that no file of the pull request's steers that.
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          persist-credentials: false

      - id: sbx
        uses: sbx/sbx@main # pin this to a commit

      - if: ${{ always() && steps.sbx.outputs.report-dir }}
        uses: actions/upload-artifact@v4
        with:
          name: sbx-report
          path: ${{ steps.sbx.outputs.report-dir }}
