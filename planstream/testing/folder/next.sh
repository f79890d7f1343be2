#!/bin/sh
# Hands in replies.txt, waits for requests, and prints the next page of them. README.md explains it.
cd "$(dirname "$0")" || exit 1
if [ -f replies.txt ]; then
    n=1
    while [ -e "replies-$n.txt" ]; do n=$((n + 1)); done
    mv replies.txt "replies-$n.txt"
fi
seen=$(cat .seen 2>/dev/null || echo 0) # bytes
all() { cat /dev/null $(cat contents.txt 2>/dev/null); }
for _ in $(seq 480); do
    [ -e DONE ] && echo DONE && exit
    left=$(($(all | wc -c) - seen))
    if [ "$left" -gt 0 ]; then
        all | tail -c "+$((seen + 1))" | head -c 27000 >.page
        # A page ends with a whole line, unless one line fills it.
        if [ "$left" -gt 27000 ] && [ "$(wc -l <.page)" -gt 0 ]; then sed '$d' .page >.lines && mv .lines .page; fi
        cat .page
        size=$(wc -c <.page)
        echo $((seen + size)) >.seen
        [ "$left" -gt "$size" ] && printf '\n(More follows. Run this again, with or without replies.)\n'
        exit 0
    fi
    for id in $(tail -n +2 waiting.txt); do
        all | head -c "$seen" | grep -qx "##### END $id" || continue
        cat replies-*.txt 2>/dev/null | grep -aq "^=== *$id" || missing="$missing $id"
    done
    [ -n "$missing" ] && echo "These have no reply yet:$missing" && exit
    sleep 0.5
done
echo "Nothing new yet. Run this again. Waiting for a sound reply:" $(tail -n +2 waiting.txt)
