"""Taint: a value from a bad read is reported only when it reaches a result, a branch or an address.

A bad read makes a finding that is held back, and the value gets a label, which is that finding's index in the block's
list. A clean value has the label 0. Each byte of shared and local memory has a label, and so has each register:
see `translation/tainting.py`. That is slow, so a launch first runs without labels, and ends at its first bad read.

A new kind of bad read needs only to call `taint_read`.
"""

from cudamagic.cpu.runtime.findings import fill_in, is_waived, report
from cudamagic.cpu.runtime.intrinsics import below, cast
from cudamagic.cpu.runtime.native import native
from cudamagic.cpu.runtime.records import MOST_ACCESS_BYTES, RACE, Block, Fault

FRESH_LABELS = 1 << 14
"""For each block. After those, the bad reads of one site share the label that is the site's number."""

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
    if block.read_label:
        for byte in range(first, end):
            if block.read_labels[byte]:
                return block.read_labels[byte]
    return 0


@native
def report_use(block: Block, label: int, site: int, use: int) -> None:
    """A value with this label is used at `site`, so its finding is held back no longer."""
    held: Fault = block.held_back[label]
    if is_waived(block, held.kind, site):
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
def write_label(block: Block, host: int, nbytes: int, label: int, site: int) -> None:
    """Memory that other blocks can read holds results. In a cluster that works together, shared memory is such."""
    offset = host - block.shared
    if not below(offset, block.labelled_bytes) or (block.cluster and offset < block.launch.shared_bytes):
        if label:
            report_use(block, label, site, RESULT)
        return
    if label:
        if offset < block.tainted_start or not block.tainted_end:
            block.tainted_start = offset
        if offset + nbytes > block.tainted_end:
            block.tainted_end = offset + nbytes
    for byte in range(nbytes):
        block.labels[offset + byte] = label


@native
def copy_labels(block: Block, destination: int, source: int, nbytes: int) -> None:
    """For an argument or a result that is copied between two frames."""
    for byte in range(nbytes if block.tainted_end else 0):
        write_label(block, destination + byte, 1, block.labels[source - block.shared + byte], 0)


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
