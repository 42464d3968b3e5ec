"""Labels for values that nothing has set: a thread's variables, and global memory that still holds the poison.

See `taint.py` for labels, and `model/poison.py` for the pattern.
"""

from cudamagic.backends.cpu.runtime.intrinsics import below, cast
from cudamagic.backends.cpu.runtime.native import Record, Words, native, record
from cudamagic.backends.cpu.runtime.races import OFFSET_BITS
from cudamagic.backends.cpu.runtime.records import UNSET_MEMORY, UNSET_VALUE, Allocation, Block
from cudamagic.backends.cpu.runtime.taint import (
    CLEAN_BITS,
    INDEX_BITS,
    MAY_BE_PADDING,
    keep_label,
    new_label,
    taint_read,
    write_label,
)
from cudamagic.model.poison import POISON, WORD_BYTES

# How much of an allocation holds the poison.
NONE, SOME, ALL = range(3)
MOST_PADDED_WORDS = 63


@record
class Watch(Record):
    """What `Launch.recording` points to."""

    has_computed: int  # not 0 once some thread has done arithmetic on an unset value
    poisoned: Words  # by allocation number
    spreads: int  # whether a result that comes from poisoned memory is poisoned in turn, and not reported


@native
def count_poison(words: Words, count: int) -> int:
    found = 0
    for index in range(count):
        found += words[index] == POISON
    return found


@native
def label_variable(block: Block, thread: int, site: int, flags: int) -> int:
    """The label of a variable that has just come into being, which `site` declares."""
    label = new_label(block, UNSET_VALUE, site, thread, 0, 0)
    return label | flags if label else 0


@native
def label_stack_variable(block: Block, thread: int, site: int, flags: int, host: int, nbytes: int) -> None:
    keep_label(block, host - block.shared, nbytes, label_variable(block, thread, site, flags))


@native
def spread_or_write_label(
    block: Block, host: int, nbytes: int, label: int, site: int, roles: Words, period: int, at: int
) -> None:
    """See `taint.write_label`. Only whole words can be poisoned."""
    watch: Watch = cast(block.launch.recording)
    is_whole = label and not (label & CLEAN_BITS or (host | nbytes) % WORD_BYTES)
    is_result = not below(host - block.shared, block.labelled_bytes)
    if watch.spreads and is_whole and is_result and block.held_back[label & INDEX_BITS].kind == UNSET_MEMORY:
        words: Words = cast(host)
        for index in range(nbytes // WORD_BYTES):
            words[index] = POISON
    else:
        write_label(block, host, nbytes, label, site, roles, period, at)


@native
def is_unset(allocation: Allocation, word: int, element_bytes: int, padded_words: int) -> int:
    """For the address of a poisoned word. `padded_words` has a bit for each word of an element that has padding.

    A `char` before padding leaves its word poisoned whenever it is set to the pattern's own byte. So such a word counts
    only if it is also poisoned in the elements before and after.
    """
    index = (word - allocation.host) % element_bytes // WORD_BYTES
    if not (below(index, MOST_PADDED_WORDS) and padded_words >> index & 1):
        return 1
    before: Words = cast(word - element_bytes)
    after: Words = cast(word + element_bytes)
    if cast(before) >= allocation.host and before[0] != POISON:
        return 0
    return cast(after) + WORD_BYTES > allocation.host + allocation.size or after[0] == POISON


@native
def poisoned_bytes(
    block: Block, allocation: Allocation, host: int, nbytes: int, element_bytes: int, padded_words: int
) -> int:
    """A bit for each byte of an access that lies in a poisoned word, unless `is_unset` excuses that."""
    watch: Watch = cast(block.launch.recording)
    found = 0
    for byte in range(nbytes if watch.poisoned[allocation.number] else 0):
        word: Words = cast((host + byte) & -WORD_BYTES)
        if word[0] == POISON and is_unset(allocation, cast(word), element_bytes, padded_words):
            found |= 1 << byte
    return found


@native
def label_poisoned(block: Block, thread: int, site: int, allocation: Allocation, host: int, found: int) -> None:
    """Labels the bytes of the current read that have a bit in `found`.

    Part of an array may be unset by design, as padding is. Such a value is no mistake while it is only copied.
    """
    watch: Watch = cast(block.launch.recording)
    flags = 0 if watch.poisoned[allocation.number] == ALL else MAY_BE_PADDING
    label = 0
    byte = 0
    while found >> byte:
        if found >> byte & 1:
            if not label:
                place = allocation.number << OFFSET_BITS | host + byte - allocation.host
                label = new_label(block, UNSET_MEMORY, site, thread, place, 0)
            taint_read(block, label | flags if label else 0, byte, byte + 1)
        byte += 1
