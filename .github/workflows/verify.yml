# The verifier, the suites and the verified list come from the base branch. Of the pull request,
# only its submissions are read. The token is read-only and is not kept, and no secret is passed.
name: Verify a submission

on:
  # GitHub takes this file from the repository, so the pull request cannot edit it. This event can
  # write to the repository's caches, so it must never run submitted code.
  pull_request_target:
    paths: ["submissions/**"]
  # This event runs submitted code, with no more rights than any pull request has. It uses the pull
  # request's copy of this file, which the event above has shown to be unchanged if it passed.
  pull_request:
    types: [labeled]
    paths: ["submissions/**"]

permissions:
  contents: read

jobs:
  verify:
    name: ${{ github.event_name == 'pull_request' && 'recompute' || 'verify' }}
    # Only as a maintainer adds the label, so never on code that was pushed after their review.
    if: github.event_name == 'pull_request_target' || github.event.label.name == 'recompute'
    runs-on: ubuntu-latest
    timeout-minutes: 360
    env:
      PROPOSED: ${{ github.event.pull_request.head.sha }}
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.ref }}
          fetch-depth: 0
          persist-credentials: false
      - name: Fetch the pull request, without checking it out
        run: git -c credential.helper='!gh auth git-credential' fetch origin "$PROPOSED"
        env:
          GH_TOKEN: ${{ github.token }}
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install . --extra-index-url https://download.pytorch.org/whl/cpu
      - name: Verify, without running the submission's code
        if: github.event_name == 'pull_request_target'
        run: .github/verify_submissions.sh "$PROPOSED"
      - name: Recompute, which runs the submission's code
        if: github.event_name == 'pull_request'
        run: |
          # Drawn after the commit was fixed, so its author could not know it.
          seed=$(python -c 'import secrets; print(secrets.randbits(63))')
          .github/verify_submissions.sh "$PROPOSED" --recompute --seed "$seed"
