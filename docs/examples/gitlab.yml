# A merge request can edit its own .gitlab-ci.yml. So keep this file in another project, and
# name it under Settings, CI/CD, General pipelines, as the CI/CD configuration file.
gates:
  tags: [sbx] # a shell runner that has sbx and Docker
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - git fetch --quiet --no-tags --depth 1 origin "refs/heads/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
    - sbx gate --policy-ref FETCH_HEAD --report-dir sbx-report
  retry:
    max: 2
    exit_codes: 125
  artifacts:
    when: always
    paths: [sbx-report]
    reports:
      junit: sbx-report/junit.xml
