name: envforge publish
description: Builds and validates a DeepSpeed image, and publishes it with a signed report. It needs no GPU.

inputs:
  to:
    description: The repository to publish to.
    default: ghcr.io/${{ github.repository }}
  directory:
    description: The folder that holds envforge.toml or envforge.lock.
    default: .
  username:
    description: For the registry.
    default: ${{ github.actor }}
  password:
    description: For the registry. The job's own token is the default for ghcr.io only; with none, no login is made.
  key:
    description: A cosign private key, such as env://COSIGN_PRIVATE_KEY. With none, signing is keyless.
  fail-on:
    description: Publish nothing if `envforge audit` finds this severity or a higher one, or cannot check. With none, there is no audit.
  only-fixable:
    description: Whether that audit counts only the findings that have a fix.
    default: "false"
  database:
    description: A copy of grype's database for that audit. With none, grype downloads it.

outputs:
  reference:
    description: The image, as REPO@sha256:...
    value: ${{ steps.publish.outputs.reference }}
  result:
    description: The path of a file with what `envforge publish --json` printed.
    value: ${{ steps.publish.outputs.result }}

runs:
  using: composite
  steps:
    - shell: bash
      run: |
        "$GITHUB_ACTION_PATH/../../free-disk.sh"
        "$GITHUB_ACTION_PATH/../../install-envforge.sh"
    - uses: sigstore/cosign-installer@6f9f17788090df1f26f669e9d70d6ae9567deba6 # v4.1.2
    - id: build
      shell: bash
      working-directory: ${{ inputs.directory }}
      run: envforge build --tag envforge:to-publish
    - if: inputs.fail-on != ''
      shell: bash
      run: |
        "$RUNNER_TEMP/envforge/bin/python" "$GITHUB_ACTION_PATH/../../../scripts/conda_install.py" "$RUNNER_TEMP/grype" grype
        ln -s "$RUNNER_TEMP/grype/bin/grype" "$RUNNER_TEMP/envforge/bin/"
    - id: audit
      if: inputs.fail-on != ''
      shell: bash
      working-directory: ${{ inputs.directory }}
      env:
        IMAGE: envforge:to-publish
        ENVFORGE_FAIL_ON: ${{ inputs.fail-on }}
        ENVFORGE_ONLY_FIXABLE: ${{ inputs.only-fixable }}
        ENVFORGE_DATABASE: ${{ inputs.database }}
      run: envforge audit "$IMAGE"
    # Only now, so that no credentials are there while other people's packages are built.
    - id: publish
      shell: bash
      env:
        IMAGE: envforge:to-publish
        REPO: ${{ inputs.to }}
        REGISTRY_USER: ${{ inputs.username }}
        REGISTRY_PASSWORD: ${{ inputs.password || (startsWith(inputs.to, 'ghcr.io/') && github.token) || '' }}
        ENVFORGE_KEY: ${{ inputs.key }}
        ENVFORGE_KEYLESS: ${{ inputs.key == '' }}
      run: |
        "$GITHUB_ACTION_PATH/../../logged-in.sh" "$REPO" \
          envforge publish "$IMAGE" --to "${REPO,,}" --json >"$RUNNER_TEMP/published.json"
        echo "reference=$(jq -r .reference "$RUNNER_TEMP/published.json")" >>"$GITHUB_OUTPUT"
        echo "result=$RUNNER_TEMP/published.json" >>"$GITHUB_OUTPUT"
