name: autohand
description: Runs a coding task in a jail with no network, checks it, and keeps its patch and its receipt.

inputs:
  task:
    description: What to do.
    required: true
  verify:
    description: A command that must pass on the patched code.
    default: ""
  token-budget:
    description: The most tokens to use.
    default: ""
  branch:
    description: Push the result to this new branch, if the task succeeds.
    default: ""
  artifact:
    description: The name of the artifact that holds the results.
    default: autohand

outputs:
  results:
    description: The folder that holds the results.
    value: ${{ steps.task.outputs.results }}

runs:
  using: composite
  steps:
    - name: Install autohand
      shell: bash
      # Away from the workspace, whose cargo settings could run a program.
      working-directory: ${{ github.action_path }}/../..
      run: |
        rustup toolchain install 1.95 --profile minimal --no-self-update
        cargo +1.95 install --locked --path . --root "$RUNNER_TEMP/autohand"

    - name: Run the task
      id: task
      shell: bash
      env:
        TASK: ${{ inputs.task }}
        AUTOHAND_VERIFY: ${{ inputs.verify }}
        AUTOHAND_TOKEN_BUDGET: ${{ inputs.token-budget }}
        AUTOHAND_BRANCH: ${{ inputs.branch }}
      run: |
        results=$(mktemp -d -p "$RUNNER_TEMP")/results
        echo "results=$results" >> "$GITHUB_OUTPUT"
        # The runner obeys lines of output that look like its commands, and the model writes these.
        resume=$(od -An -N16 -tx8 /dev/urandom | tr -d ' ')
        echo "::stop-commands::$resume"
        trap 'cat "$results/summary.md" >> "$GITHUB_STEP_SUMMARY" || true; printf "\n::%s::\n" "$resume"' EXIT
        printenv TASK | PATH=$RUNNER_TEMP/autohand/bin:$PATH "$GITHUB_ACTION_PATH/autohand-task" "$results"

    - name: Keep the results
      if: always() && steps.task.outputs.results != ''
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.task.outputs.results }}
