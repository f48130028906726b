// MinGW has no <regex.h>. In ECMAScript's grammar, the suite's patterns mean the same.
#include "os.h"

#include <regex>

bool matches(const char *text, const char *pattern) {
    return std::regex_search(text, std::regex(pattern, std::regex::icase | std::regex::multiline | std::regex::nosubs));
}
