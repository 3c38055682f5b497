#!/bin/sh
# Prints C source that holds the migrations given as arguments, in order.
set -eu
echo '#include "daemon/store.h"'
echo 'const char *const q_migrations[] = {'
for migration; do
    echo '(const char[]){'
    od -An -v -td1 "$migration" | sed 's/[0-9][0-9]*/&,/g'
    echo '0},'
done
echo '};'
echo "const int q_migration_count = $#;"
