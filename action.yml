name: sbx gates
description: Run the gates of the base commit's sbx.toml on the checked-out code, each in a hardened container.
inputs:
  gates:
    description: The gates to run, separated by spaces. By default, all.
    default: ""
  base:
    description: The commit whose sbx.toml counts. By default the pull request's base, or else the commit that the workflow runs for.
    default: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.sha }}
  report-dir:
    description: Where report.json, junit.xml and the evidence go. By default, sbx-report in the runner's temporary folder.
    default: ""
  token:
    description: A token that can fetch the base commit. No gate gets it.
    default: ${{ github.token }}
outputs:
  report-dir:
    description: Where the report is.
    value: ${{ steps.gates.outputs.report-dir }}
runs:
  using: composite
  steps:
    # Go fetches the toolchain that sbx's go.mod names, so the job's own Go stays as it is.
    - name: Build sbx
      shell: bash
      run: GOTOOLCHAIN=auto GOFLAGS= go build -C "$GITHUB_ACTION_PATH" -buildvcs=false -o "$RUNNER_TEMP/sbx" ./cmd/sbx

    - name: Fetch the base commit
      shell: bash
      env:
        BASE: ${{ inputs.base }}
        TOKEN: ${{ inputs.token }}
      run: |
        if ! git cat-file -e --end-of-options "$BASE^{commit}" 2>/dev/null; then
          login=$(printf 'x-access-token:%s' "$TOKEN" | base64 -w0)
          header="http.$GITHUB_SERVER_URL/.extraheader"
          # The empty value clears a header that the checkout has left.
          GIT_CONFIG_COUNT=2 GIT_CONFIG_KEY_0=$header GIT_CONFIG_VALUE_0='' GIT_CONFIG_KEY_1=$header GIT_CONFIG_VALUE_1="Authorization: Basic $login" \
            git fetch --quiet --no-tags --no-recurse-submodules --depth 1 -- "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "$BASE"
        fi

    - name: Run the gates
      id: gates
      shell: bash
      env:
        BASE: ${{ inputs.base }}
        GATES: ${{ inputs.gates }}
        REPORT: ${{ inputs.report-dir }}
      run: |
        REPORT=${REPORT:-$RUNNER_TEMP/sbx-report}
        echo "report-dir=$REPORT" >>"$GITHUB_OUTPUT"
        read -ra names <<<"${GATES//$'\n'/ }"
        "$RUNNER_TEMP/sbx" gate --policy-ref "$BASE" --report-dir "$REPORT" -- "${names[@]}"
