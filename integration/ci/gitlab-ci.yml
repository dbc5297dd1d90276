# Set AUTOHAND_IMAGE and your provider's key in the project's CI/CD variables, then run a pipeline by hand.
variables:
  AUTOHAND_TASK:
    value: ""
    description: What to do.
    # Otherwise `$NAME` in the task would be replaced with that variable, secrets included.
    expand: false

autohand:
  image: $AUTOHAND_IMAGE
  rules:
    - if: $AUTOHAND_TASK
  script:
    - printenv AUTOHAND_TASK | autohand-task autohand-results
  artifacts:
    when: always
    paths: [autohand-results/]
