// The functions of <stdlib.h> and <string.h> that host code uses and NVRTC lacks.
// They are templates, so that a function of the cell's own with one of these names is preferred.

template <class = void> void* calloc(size_t count, size_t size) {
    void* block = size && count > size_t(-1) / size ? nullptr : malloc(count * size);
    return block ? memset(block, 0, count * size) : block;
}

template <class = void> void* memmove(void* to, const void* from, size_t size) {
    for (size_t done = 0; done < size; ++done) {
        size_t at = to < from ? done : size - 1 - done;
        ((char*)to)[at] = ((const char*)from)[at];
    }
    return to;
}
template <class = void> int memcmp(const void* a, const void* b, size_t size) {
    int difference = 0;
    for (size_t i = 0; i < size && !difference; ++i) difference = ((unsigned char*)a)[i] - ((unsigned char*)b)[i];
    return difference;
}
template <class = void> size_t strlen(const char* text) {
    size_t length = 0;
    while (text[length]) ++length;
    return length;
}
template <class = void> int strncmp(const char* a, const char* b, size_t most) {
    for (; most && *a && *a == *b; --most) ++a, ++b;
    return most ? (unsigned char)*a - (unsigned char)*b : 0;
}
template <class = void> int strcmp(const char* a, const char* b) { return strncmp<>(a, b, -1); }
template <class = void> char* strcpy(char* to, const char* from) { return (char*)memcpy(to, from, strlen<>(from) + 1); }
template <class = void> char* strcat(char* to, const char* from) { return strcpy<>(to + strlen<>(to), from), to; }
template <class = void> char* strncpy(char* to, const char* from, size_t size) {
    for (size_t i = 0; i < size; ++i) to[i] = *from ? *from++ : 0;
    return to;
}

// Shell's sort.
template <class = void> void qsort(void* items, size_t count, size_t size, int (*compare)(const void*, const void*)) {
    for (size_t gap = count; gap > 1;) {
        gap = gap < 5 ? 1 : gap * 5 / 11;
        for (size_t next = gap; next < count; ++next) {
            for (size_t at = next; at >= gap; at -= gap) {
                char *right = (char*)items + at * size, *left = right - gap * size;
                if (compare(left, right) <= 0) break;
                for (char held, *end = right + size; right != end; ++left, ++right) held = *left, *left = *right, *right = held;
            }
        }
    }
}

template <class = void> long long atoll(const char* text) {
    while (*text == ' ' || ('\t' <= *text && *text <= '\r')) ++text;
    long long value = 0, sign = *text == '-' ? -1 : 1;
    for (text += *text == '-' || *text == '+'; '0' <= *text && *text <= '9'; ++text) value = 10 * value + (*text - '0');
    return sign * value;
}
template <class = void> long atol(const char* text) { return atoll<>(text); }
template <class = void> int atoi(const char* text) { return atoll<>(text); }

namespace std {
using ::atoi;
using ::atol;
using ::atoll;
using ::calloc;
using ::memcmp;
using ::memmove;
using ::qsort;
using ::strcat;
using ::strcmp;
using ::strcpy;
using ::strlen;
using ::strncmp;
using ::strncpy;
}
