"""Taint: a value from a bad read is reported only when it reaches a result, a branch or an address.

A bad read makes a finding that is held back, and the value gets a label, which is that finding's index in the block's
list. A clean value has the label 0. Each byte of shared and local memory has a label, and so has each register:
see `translation/tainting.py`. That is slow, so a launch first runs without labels, and ends at its first bad read.

A struct is copied in words that hold fields and padding alike, so a label that `MAY_BE_PADDING` is kept byte by byte
while its word is only moved. It counts for a computation if all of the operand's bytes have one, and for a result
if the result's type has a field there.

A new kind of bad read needs only to call `taint_read`.
"""

from cudamagic.backends.cpu.runtime.findings import fill_in, is_waived, report
from cudamagic.backends.cpu.runtime.intrinsics import below, cast
from cudamagic.backends.cpu.runtime.native import Words, native
from cudamagic.backends.cpu.runtime.records import MOST_ACCESS_BYTES, RACE, Block, Fault

FRESH_LABELS = 1 << 14
"""For each block. After those, the bad reads of one site share the label that is the site's number."""

# Above its index, a label has a bit for each byte of a register that is clean after all, and a flag.
CLEAN_SHIFT = 22
INDEX_BITS = (1 << CLEAN_SHIFT) - 1
CLEAN_BITS = 0xFF << CLEAN_SHIFT
MAY_BE_PADDING = 1 << 30

NEGLIGIBLE = 1 << 8
"""In the `other_is_later` of a finding that is held back: its value is followed, but so far harms no result."""

# What a byte of a result is. The second is of a union, or of memory whose type is not known.
FIELD, FIELD_OR_PADDING, PADDING = range(3)

# What a tainted value reaches.
RESULT, BRANCH, ADDRESS, OUTPUT, CONTROL = range(1, 6)


@native
def has_failed(block: Block) -> int:
    """Whether something is recorded already that no finding about a read would replace."""
    return block.fault.kind or block.finding.kind >= RACE


@native
def ask_for_rerun(block: Block) -> None:
    if block.launch.rerun_blocks <= block.index:
        block.launch.rerun_blocks = block.index + 1


@native
def new_label(block: Block, kind: int, site: int, thread: int, place: int, other: int) -> int:
    """Holds a finding back. Returns 0 if the value is not to be followed."""
    launch = block.launch
    if has_failed(block) or is_waived(block, kind, site):
        return 0
    if not launch.tracks_taint:
        ask_for_rerun(block)
        launch.stop = 1
        return 0
    label = site + 1
    if block.labels_made < FRESH_LABELS:
        block.labels_made += 1
        label = launch.site_count + block.labels_made
    fill_in(block, block.held_back[label], kind, site, thread, place, other)
    return label


@native
def taint_read(block: Block, label: int, first: int, end: int) -> None:
    """Gives a label to those bytes of the current read, from `first` up to `end`, that have none."""
    if not label:
        return
    if not block.read_label:
        block.read_label = label
        for byte in range(MOST_ACCESS_BYTES):
            block.read_labels[byte] = 0
    for byte in range(first, end):
        if not block.read_labels[byte]:
            block.read_labels[byte] = label


@native
def take_labels(block: Block, host: int, nbytes: int) -> None:
    """Gives the current read the labels of the block's own bytes that it reads."""
    offset = host - block.shared
    for byte in range(nbytes):
        if block.labels[offset + byte]:
            taint_read(block, block.labels[offset + byte], byte, byte + 1)


@native
def label_of_part(block: Block, first: int, end: int) -> int:
    """A label of some bytes of the latest read."""
    if not block.read_label:
        return 0
    found = 0
    clean = 0
    for byte in range(first, end):
        label = block.read_labels[byte]
        if not label:
            clean |= 1 << (byte - first)
        elif not label & MAY_BE_PADDING:
            return label
        elif not found:
            found = label
    if not found or (clean and end - first > 8):
        return 0
    return found | clean << CLEAN_SHIFT


@native
def is_clean(label: int, byte: int) -> int:
    """Whether a register's label leaves out this byte."""
    return byte < 8 and label >> (CLEAN_SHIFT + byte) & 1


@native
def report_use(block: Block, label: int, site: int, use: int) -> None:
    """A value with this label is used at `site`, so its finding is held back no longer."""
    held: Fault = block.held_back[label & INDEX_BITS]
    if held.other_is_later & NEGLIGIBLE or is_waived(block, held.kind, site):
        return
    finding = block.finding
    before = finding.kind
    calling_site = block.calling_site
    block.calling_site = held.calling_site
    report(block, held.kind, held.site, held.thread, held.value, held.other)
    block.calling_site = calling_site
    if finding.kind != before:
        finding.other_is_later = held.other_is_later
        finding.use = use
        finding.use_site = site


@native
def write_label(
    block: Block, host: int, nbytes: int, label: int, site: int, roles: Words, period: int, at: int
) -> None:
    """Memory that other blocks can read holds results. In a cluster that works together, shared memory is such.

    There, the `roles` of an element's bytes repeat with a `period`, and the write starts `at` one of them.
    """
    offset = host - block.shared
    if below(offset, block.labelled_bytes) and not (block.cluster and offset < block.launch.shared_bytes):
        keep_label(block, offset, nbytes, label)
        return
    for byte in range(nbytes if label else 0):
        role = roles[(at + byte) % period]
        if not is_clean(label, byte) and (role == FIELD or (role != PADDING and not label & MAY_BE_PADDING)):
            report_use(block, label, site, RESULT)
            return


@native
def keep_label(block: Block, offset: int, nbytes: int, label: int) -> None:
    """For bytes of the block's own memory, from `offset` on."""
    if label:
        if offset < block.tainted_start or not block.tainted_end:
            block.tainted_start = offset
        if offset + nbytes > block.tainted_end:
            block.tainted_end = offset + nbytes
    for byte in range(nbytes):
        block.labels[offset + byte] = 0 if is_clean(label, byte) else label & ~CLEAN_BITS


@native
def copy_labels(block: Block, destination: int, source: int, nbytes: int) -> None:
    """For an argument or a result that is copied between two frames."""
    for byte in range(nbytes if block.tainted_end else 0):
        keep_label(block, destination - block.shared + byte, 1, block.labels[source - block.shared + byte])


@native
def check_printed(block: Block, host: int, nbytes: int, site: int) -> None:
    """The bytes are in the thread's stack."""
    for byte in range(nbytes):
        label = block.labels[host - block.shared + byte]
        if label:
            report_use(block, label, site, OUTPUT)


@native
def clear_labels(block: Block) -> None:
    for offset in range(block.tainted_start, block.tainted_end):
        block.labels[offset] = 0
    block.tainted_start = 0
    block.tainted_end = 0
    block.labels_made = 0
    block.labelled_bytes = cast(block.labels) - block.shared
