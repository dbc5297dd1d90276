# Set AUTOHAND_IMAGE and your provider's key in the project's CI/CD variables, then run a pipeline by hand.
# These are inputs, since GitLab replaces `$NAME` in a pipeline's variable with that variable, secrets included.
spec:
  inputs:
    task: { default: "", description: What to do. }
    verify: { default: "", description: A command that must pass on the patched code. }
    token-budget: { default: "", description: The most tokens to use. }
    branch: { default: "", description: "Push the result to this new branch, if the task succeeds." }
---
autohand:
  image: $AUTOHAND_IMAGE
  variables:
    AUTOHAND_TASK: { value: "$[[ inputs.task ]]", expand: false }
    AUTOHAND_VERIFY: { value: "$[[ inputs.verify ]]", expand: false }
    AUTOHAND_TOKEN_BUDGET: { value: "$[[ inputs.token-budget ]]", expand: false }
    AUTOHAND_BRANCH: { value: "$[[ inputs.branch ]]", expand: false }
  rules:
    - if: $AUTOHAND_TASK
  script:
    - printenv AUTOHAND_TASK | autohand-task autohand-results
  artifacts:
    when: always
    paths: [autohand-results/]
