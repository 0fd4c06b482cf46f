# The harness and the board's suites come from the base branch. Of the pull request, only its
# submissions are read. The token is read-only and is not kept, and no secret is passed.
name: Verify a submission

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled]
    paths: ["submissions/**"]

permissions:
  contents: read

jobs:
  verify:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          persist-credentials: false
      - uses: actions/checkout@v4
        with:
          path: proposed
          fetch-depth: 2
          persist-credentials: false
      - name: List the submissions, and refuse any other change
        run: |
          git -C proposed diff --name-only --no-renames HEAD^1 HEAD > changed
          if grep -v '^submissions/[^/]*/' changed; then
            echo "A submission may change nothing outside its own folder."
            exit 1
          fi
          cut -d/ -f1,2 changed | sort -u | while read -r folder; do
            if [ -d "proposed/$folder" ]; then echo "$folder"; fi
          done > folders
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install . --extra-index-url https://download.pytorch.org/whl/cpu
      - name: Verify, without running the submission's code
        run: xargs --delimiter='\n' -I{} harness verify "proposed/{}" < folders
      # Only as a maintainer adds the label, so never on code that was pushed after their review.
      - name: Recompute, which runs the submission's code
        if: github.event.action == 'labeled' && github.event.label.name == 'recompute'
        run: xargs --delimiter='\n' -I{} harness verify --recompute "proposed/{}" < folders
