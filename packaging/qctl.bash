# Completion for qctl. The commands and options come from its help, so they are never out of date.
_qctl() {
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} word command='' words
    local commands
    commands=$("$1" --help | awk '/^Commands:/ { on = 1; next } !NF { on = 0 } on { print $1 }')
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        if [[ -z $command ]] && grep -qxF -- "$word" <<<"$commands"; then command=$word; fi
    done
    case $previous,$current in
    --codec,*) words=$("$1" compress --help | awk -F '   +' '/^  [a-z].*,.*   / { gsub(/,/, "", $1); print $1 }') ;;
    --device,*) words='auto cpu gpu' ;;
    --dtype,*) words='f32 f16 bf16' ;;
    --socket,*) return ;;
    *,-*) words=$("$1" ${command:+"$command"} --help | awk '/^  --/ { print $1 }') ;;
    *) [[ -z $command ]] && words=$commands ;;
    esac
    mapfile -t COMPREPLY < <(compgen -W "${words-}" -- "$current")
}
complete -o default -F _qctl qctl
