#!/usr/bin/env bash
# Prints a manual page made from a program's own help, or from the commented settings file.
# Usage: manual.sh NAME SECTION VERSION SUMMARY [EMULATOR]... FILE
set -euo pipefail

verbatim() {
    echo .nf
    sed -e 's/\\/\\e/g' -e 's/-/\\-/g' -e "s/^[.']/\\\\\\&&/"
    echo .fi
}

printf '.TH %s %s "" "quantd %s"\n.ll 110n\n.SH NAME\n%s \\- %s\n.SH DESCRIPTION\n' "${1^^}" "$2" "$3" "$1" "$4"
if [[ $2 == 5 ]]; then verbatim <"$5"; else "${@:5}" --help | verbatim; fi
if [[ $1 == qctl ]]; then
    echo .SH COMMANDS
    for command in $("${@:5}" --help | awk '/^Options:/ { done = 1 } !done && /^  [a-z]/ { print $1 }'); do
        echo ".SS $command"
        "${@:5}" "$command" --help | verbatim
    done
fi
printf '.SH SEE ALSO\nqctl(1), quantd(1), quantd.yaml(5), quantd\\-build\\-gpu(8), and the manual in share/doc/quantd.\n'
