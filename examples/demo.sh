#!/bin/sh
# What `make demo` runs: two ways to explore Montezuma's Revenge, then a film and a report.
# Its arguments go to both runs, as in `examples/demo.sh --runtime inline`. Run again, it resumes or reuses them.
set -eu

# OPPO gets enough frames for each of its 8 environments to end an episode, which a score needs.
oppo_frames=${OPPO_FRAMES:-80k}
search_frames=${SEARCH_FRAMES:-2M}
out=runs/demo

# Prints a title and the command, so that it can be copied, and runs the command.
step() {
    printf '\n== %s\n' "$1"
    shift
    printf '$ %s\n' "$*"
    "$@"
}

step "1 of 4: OPPO with RND starts to learn a policy. It needs many millions of frames, so expect a score of 0." \
    oppo-dist train --algo oppo --env MontezumaRevenge --frames "$oppo_frames" \
    --set num_envs=8 --set group_size=4 --out $out/oppo "$@"

step "2 of 4: Go-Explore searches the game, by returning to the states that it has saved. It learns no policy." \
    oppo-dist train --algo go_explore --env MontezumaRevenge --frames "$search_frames" --out $out/search "$@"

step "3 of 4: The search's best path is replayed from the start of the game, and filmed." \
    oppo-dist eval $out/search --video $out/search.gif

step "4 of 4: A report of both runs." \
    oppo-dist report $out/oppo $out/search --out $out/report

cat <<END

Open these in a browser:
  The film:    $PWD/$out/search.gif
  The report:  $PWD/$out/report/index.html

The film shows the search's best path, not OPPO. A search has no sticky actions and restores saved states, so its
score cannot be compared with a policy's. To watch a policy learn to explore, see docs/tutorials/first-run.md.
END
