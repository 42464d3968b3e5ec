// What host code uses of <algorithm>, <numeric> and <iterator>, beyond the little that kernels have.

#include <algorithm>
#include <type_traits>

namespace __cudamagic {

#define CUDAMAGIC_FUNCTOR(name, result) \
    struct name { \
        template <class A, class B> auto operator()(const A& a, const B& b) const -> decltype(result) { return result; } \
    };
CUDAMAGIC_FUNCTOR(Less, a < b)
CUDAMAGIC_FUNCTOR(Equal, a == b)
CUDAMAGIC_FUNCTOR(Plus, a + b)

template <class Iterator> using Item = std::decay_t<decltype(*std::declval<Iterator>())>;

// `spare` is memory for half of the items.
template <class T, class Compare> void merge_sort(T* first, T* last, T* spare, Compare& less) {
    if (last - first < 2) return;
    T *right = first + (last - first) / 2, *left_end = spare;
    merge_sort(first, right, spare, less);
    merge_sort(right, last, spare, less);
    for (T* each = first; each != right; ++each) new (left_end++) T(static_cast<T&&>(*each));
    for (T* left = spare; left != left_end; ++first) {
        *first = static_cast<T&&>(right != last && less(*right, *left) ? *right++ : *left++);
    }
    while (left_end != spare) (--left_end)->~T();
}

}  // namespace __cudamagic

namespace std {

template <class Range> auto begin(Range& range) -> decltype(range.begin()) { return range.begin(); }
template <class Range> auto end(Range& range) -> decltype(range.end()) { return range.end(); }
template <class Range> constexpr auto size(const Range& range) -> decltype(range.size()) { return range.size(); }
template <class T, size_t Length> constexpr T* begin(T (&items)[Length]) { return items; }
template <class T, size_t Length> constexpr T* end(T (&items)[Length]) { return items + Length; }
template <class T, size_t Length> constexpr size_t size(T (&)[Length]) { return Length; }
template <class It> ptrdiff_t distance(It first, It last) { return last - first; }

template <class Range> struct back_insert_iterator {
    Range* range;
    back_insert_iterator& operator=(const typename Range::value_type& value) { return range->push_back(value), *this; }
    back_insert_iterator& operator*() { return *this; }
    back_insert_iterator& operator++() { return *this; }
    back_insert_iterator operator++(int) { return *this; }
};
template <class Range> back_insert_iterator<Range> back_inserter(Range& range) { return {&range}; }

// Searching and comparing.

template <class It, class Test> It find_if(It first, It last, Test test) {
    while (first != last && !test(*first)) ++first;
    return first;
}
template <class It, class T> It find(It first, It last, const T& value) {
    while (first != last && !(*first == value)) ++first;
    return first;
}
template <class It, class Test> bool any_of(It first, It last, Test test) { return std::find_if(first, last, test) != last; }
template <class It, class Test> bool none_of(It first, It last, Test test) { return !std::any_of(first, last, test); }
template <class It, class Test> bool all_of(It first, It last, Test test) {
    while (first != last && test(*first)) ++first;
    return first == last;
}
template <class It, class Test> ptrdiff_t count_if(It first, It last, Test test) {
    ptrdiff_t found = 0;
    for (; first != last; ++first) found += bool(test(*first));
    return found;
}
template <class It, class T> ptrdiff_t count(It first, It last, const T& value) {
    return std::count_if(first, last, [&](decltype(*first) item) { return item == value; });
}
template <class A, class B, class Same = __cudamagic::Equal> pair<A, B> mismatch(A first, A last, B other, Same same = {}) {
    while (first != last && same(*first, *other)) ++first, ++other;
    return {first, other};
}
template <class A, class B, class Same = __cudamagic::Equal> bool equal(A first, A last, B other, Same same = {}) {
    return std::mismatch(first, last, other, same).first == last;
}
template <class A, class B> bool equal(A first, A last, B other, B other_last) {
    return last - first == other_last - other && std::equal(first, last, other);
}
template <class It, class Less> It min_element(It first, It last, Less less) {
    It best = first;
    for (; first != last; ++first) best = less(*first, *best) ? first : best;
    return best;
}
template <class It, class Less> It max_element(It first, It last, Less less) {
    It best = first;
    for (; first != last; ++first) best = less(*best, *first) ? first : best;
    return best;
}
template <class It, class Less = __cudamagic::Less> pair<It, It> minmax_element(It first, It last, Less less = {}) {
    It last_largest = first;
    for (It each = first; each != last; ++each) last_largest = less(*each, *last_largest) ? last_largest : each;
    return {std::min_element(first, last, less), last_largest};
}

// Changing.

template <class It, class Function> Function for_each(It first, It last, Function function) {
    for (; first != last; ++first) function(*first);
    return function;
}
template <class It, class Make> void generate(It first, It last, Make make) {
    for (; first != last; ++first) *first = make();
}
template <class Out, class Count, class Make> Out generate_n(Out out, Count count, Make make) {
    for (; count > 0; --count) *out++ = make();
    return out;
}
template <class Out, class Count, class T> Out fill_n(Out out, Count count, const T& value) {
    for (; count > 0; --count) *out++ = value;
    return out;
}
template <class It, class Count, class Out> Out copy_n(It first, Count count, Out out) {
    return std::copy(first, first + count, out);
}
template <class It, class Out, class Test> Out copy_if(It first, It last, Out out, Test test) {
    for (; first != last; ++first) {
        if (test(*first)) *out++ = *first;
    }
    return out;
}
template <class It, class Out, class Function> Out transform(It first, It last, Out out, Function function) {
    for (; first != last; ++first) *out++ = function(*first);
    return out;
}
template <class A, class B, class Out, class Function> Out transform(A first, A last, B other, Out out, Function function) {
    for (; first != last; ++first, ++other) *out++ = function(*first, *other);
    return out;
}
template <class It> void reverse(It first, It last) {
    while (last - first > 1) std::swap(*first++, *--last);
}
template <class It, class Test> It remove_if(It first, It last, Test test) {
    return std::copy_if(first, last, first, [&](decltype(*first) item) { return !test(item); });
}
template <class It, class T> It remove(It first, It last, T value) {
    return std::remove_if(first, last, [&](decltype(*first) item) { return item == value; });
}
template <class It> It unique(It first, It last) {
    It kept = first;
    for (It each = first; each != last; ++each) {
        if (kept == first || !(kept[-1] == *each)) *kept++ = *each;
    }
    return kept;
}

// Sorted ranges.

template <class T, class Less = __cudamagic::Less> void stable_sort(T* first, T* last, Less less = {}) {
    T* spare = (T*)malloc(((last - first) / 2 + 1) * sizeof(T));
    __cudamagic::merge_sort(first, last, spare, less);
    free(spare);
}
template <class T, class Less = __cudamagic::Less> void sort(T* first, T* last, Less less = {}) {
    std::stable_sort(first, last, less);
}
template <class T, class Less = __cudamagic::Less> void nth_element(T* first, T*, T* last, Less less = {}) {
    std::stable_sort(first, last, less);
}
template <class It, class Less = __cudamagic::Less> bool is_sorted(It first, It last, Less less = {}) {
    while (last - first > 1 && !less(first[1], first[0])) ++first;
    return last - first < 2;
}
template <class It, class Test> It partition_point(It first, It last, Test test) {
    while (first != last) {
        It middle = first + (last - first) / 2;
        test(*middle) ? first = middle + 1 : last = middle;
    }
    return first;
}
template <class It, class T, class Less = __cudamagic::Less> It lower_bound(It first, It last, const T& value, Less less = {}) {
    return std::partition_point(first, last, [&](decltype(*first) item) { return less(item, value); });
}
template <class It, class T, class Less = __cudamagic::Less> It upper_bound(It first, It last, const T& value, Less less = {}) {
    return std::partition_point(first, last, [&](decltype(*first) item) { return !less(value, item); });
}
template <class It, class T> bool binary_search(It first, It last, const T& value) {
    return std::lower_bound(first, last, value) != std::upper_bound(first, last, value);
}

// Sums, all taken from left to right.

template <class It, class T, class Add> T accumulate(It first, It last, T sum, Add add) {
    for (; first != last; ++first) sum = add(sum, *first);
    return sum;
}
template <class It, class T = __cudamagic::Item<It>, class Add = __cudamagic::Plus>
T reduce(It first, It last, T sum = {}, Add add = {}) { return std::accumulate(first, last, sum, add); }
template <class A, class B, class T> T inner_product(A first, A last, B other, T sum) {
    for (; first != last; ++first, ++other) sum = sum + *first * *other;
    return sum;
}
template <class It, class Out, class Add = __cudamagic::Plus> Out partial_sum(It first, It last, Out out, Add add = {}) {
    if (first == last) return out;
    __cudamagic::Item<It> sum = *first;
    for (*out++ = sum; ++first != last; *out++ = sum) sum = add(sum, *first);
    return out;
}
template <class It, class Out, class Add = __cudamagic::Plus> Out inclusive_scan(It first, It last, Out out, Add add = {}) {
    return std::partial_sum(first, last, out, add);
}
template <class It, class Out, class T, class Add = __cudamagic::Plus>
Out exclusive_scan(It first, It last, Out out, T sum, Add add = {}) {
    for (; first != last; ++first) *out++ = std::exchange(sum, T(add(sum, *first)));
    return out;
}

}  // namespace std
