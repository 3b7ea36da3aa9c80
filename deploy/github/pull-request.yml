# Checks a pull request's contracts, and comments on what it would do to production's rows.
# Copy it to .github/workflows/. See docs/guides/run-in-production.md.
#
# NOT RUN on GitHub. It passes actionlint, and a test runs its two `dkops` steps.
name: Contracts

# Never pull_request_target, which would run a stranger's flows with your credentials.
on: pull_request

permissions: {}

concurrency:
  group: contracts-${{ github.event.pull_request.number }}
  cancel-in-progress: true

# Scripts get the pull request's values only as variables, and none of them is text that its author wrote.
env:
  BASE: ${{ github.event.pull_request.base.sha }}

jobs:
  # Needs no credentials, so it runs for forks too.
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions: {contents: read}
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0, persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: pip install --constraint requirements.lock .
      - id: check
        run: dkops check --project contracts --against "$BASE"

  # Runs the pull request's SQL and Python on production's data, with a role that can only read.
  plan:
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    environment: production-read-only
    permissions: {contents: read, id-token: write}
    outputs:
      outcome: ${{ steps.plan.outcome }}
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0, persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - uses: actions/setup-java@v4
        with: {distribution: temurin, java-version: "17"}
      - run: pip install --constraint requirements.lock .
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.READ_ONLY_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
      - id: plan
        env:
          LANDING_URL: ${{ vars.LANDING_URL }}
          LAKE_URL: ${{ vars.LAKE_URL }}
        run: >-
          dkops plan --project contracts --env prod --rows --against "$BASE" --format markdown
          > "$RUNNER_TEMP/plan.md"
      # A plan that shows a failing check exits with 1, and is the one most worth reading.
      - if: ${{ !cancelled() && steps.plan.outcome != 'skipped' }}
        uses: actions/upload-artifact@v4
        with: {name: plan, path: "${{ runner.temp }}/plan.md", retention-days: 1}

  # The only job that may write. It checks nothing out, so no code of the pull request gets its token.
  comment:
    needs: plan
    if: ${{ !cancelled() && contains(fromJSON('["success", "failure"]'), needs.plan.outputs.outcome) }}
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions: {pull-requests: write}
    steps:
      - uses: actions/download-artifact@v4
        with: {name: plan}
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          test -s plan.md || echo "No plan could be made. See the log of the job 'plan'." > plan.md
          gh pr comment "$NUMBER" --body-file plan.md --edit-last --create-if-none
