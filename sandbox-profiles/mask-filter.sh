#!/bin/sh
# The jail's git filter for files with secret names: `mask-filter.sh clean|smudge FILE [chain]`.
# Whatever a masked file reads as, git stores what its index has already.
step=$1 file=$2

if [ "$step" = clean ]; then
  given=$(mktemp) && cat > "$given" && exec < "$given" || exit
  # The list lacks a file that the user has only just saved. That one has a stand-in of its own.
  grep -qsxF -e AUTOHAND_MASKED=just-saved "$given" || grep -qsxF -e "$(pwd -P)/$file" "${0%/*}/masked"
  is_masked=$((!$?))
  rm "$given"
  if [ $is_masked = 1 ]; then
    git cat-file blob ":0:$file" 2> /dev/null && exit
    echo "autohand: $file is masked, so it cannot be added" >&2
    exit 1
  fi
fi

# Another worktree's file of this name still needs the repository's own filter.
[ "${3-}" = chain ] || exec cat
name=$(git check-attr autohand-filter -- "$file")
line=$(git config "filter.${name##*: }.$step") || exec cat
# shellcheck disable=SC2016 # The inner shell expands it.
exec sh -c "$(printf %s "$line" | sed 's/%f/"$1"/g')" - "$file"
