#include "common/numbers.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

bool q_parse_integer(const char *text, int64_t least, int64_t most, int64_t *value) {
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    return errno == 0 && end != text && *end == '\0' && *value >= least && *value <= most;
}

bool q_parse_real(const char *text, double *value) {
    char *end;
    *value = strtod(text, &end);
    return end != text && *end == '\0' && isfinite(*value);
}

bool q_parse_whole(const char *text, int64_t least, int64_t most, int64_t *value) {
    double real;
    if (q_parse_integer(text, least, most, value)) return true;
    if (!q_parse_real(text, &real) || real != floor(real) || fabs(real) >= 0x1p53) return false;
    *value = (int64_t)real;
    return *value >= least && *value <= most;
}

bool q_parse_size(const char *text, int64_t *bytes) {
    static const char prefixes[] = "kmgt";
    char *end;
    double value = strtod(text, &end);
    if (end == text) return false;
    end += strspn(end, " ");
    const char *prefix = *end ? strchr(prefixes, tolower((unsigned char)*end)) : NULL;
    const bool binary = prefix && tolower((unsigned char)end[1]) == 'i';
    if (prefix) value *= pow(binary ? 1024 : 1000, (double)(prefix - prefixes + 1));
    end += (prefix != NULL) + binary;
    if (!(value >= 1 && value < 0x1p53) || (*end && strcasecmp(end, "b") != 0)) return false;
    *bytes = (int64_t)(value + 1e-3);
    return true;
}
