#!/bin/sh
# Prints C source for an array that holds the files' texts, in order, and for its length.
# Usage: embed.sh ARRAY COUNT FILE...
set -eu
array=$1 count=$2
shift 2
echo "const char *const ${array}[] = {"
for file; do
    echo '(const char[]){'
    od -An -v -td1 "$file" | sed 's/[0-9][0-9]*/&,/g'
    echo '0},'
done
echo '};'
echo "const int $count = $#;"
