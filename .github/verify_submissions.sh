#!/usr/bin/env bash
# Runs `harness verify` on each submission that a commit changes. Run it in a checkout of the base
# branch, which it takes the verified list from:  verify_submissions.sh COMMIT [OPTION...]
set -euo pipefail
commit=$1
shift
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# GitHub obeys lines of the log that start with "::", and the author chooses part of the log.
if [ -n "${GITHUB_ACTIONS:-}" ]; then echo "::stop-commands::$SRANDOM$SRANDOM"; fi

# Names are separated by NUL, the one character that they cannot hold.
git diff -z --name-only --no-renames --ignore-submodules=none "HEAD...$commit" -- > "$scratch/changed"
while LC_ALL=C IFS= read -r -d '' path; do
  if [[ $path != submissions/*/* ]]; then
    printf 'A submission may change nothing outside its own folder, but this changes %q\n' "$path" >&2
    exit 1
  fi
done < "$scratch/changed"
LC_ALL=C cut -z -d/ -f1,2 "$scratch/changed" | LC_ALL=C sort -zu > "$scratch/folders"

# Outside the checkout, and with an index of its own, so that nothing of the base is replaced.
GIT_INDEX_FILE=$scratch/index git read-tree "$commit"
GIT_INDEX_FILE=$scratch/index git checkout-index --all --prefix="$scratch/proposed/"

status=0
while LC_ALL=C IFS= read -r -d '' folder; do
  if [ -d "$scratch/proposed/$folder" ]; then  # or else it was removed
    printf 'Verifying %q\n' "$folder"
    harness verify "$scratch/proposed/$folder" "$@" < /dev/null || status=1
  fi
done < "$scratch/folders"
exit "$status"
