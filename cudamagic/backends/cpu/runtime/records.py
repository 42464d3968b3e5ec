"""The state that Python, the runtime and translated kernels share.

A pointer's top 16 bits are the number of its allocation, so an overrun is caught even where it lands in another
array. Below them, a global pointer holds the host address. A shared or local one holds `ORIGIN` plus its offset
in the block's or the thread's memory, and a shared one repeats its number in bits 24 to 31, since PTX also keeps
shared addresses in 32 bits. A local one holds the number of its thread from bit 30 on, so it is in bounds for no other.
"""

from cudamagic.backends.cpu.runtime.native import Record, Table, Words, record

ALL_LANES = 0xFFFFFFFF
MAX_THREADS = 1024
MOST_ACCESS_BYTES = 32

# Allocation numbers.
NUMBER_SHIFT = 48
DYNAMIC_SHARED = 1
FIRST_STATIC_SHARED = 2
WHOLE_STACK = 256
FIRST_LOCAL = 257
PARAMETERS = 4094
FUNCTIONS = 4095
FIRST_GLOBAL = 4096
NUMBERS = 0xE000  # higher ones are never valid

ORIGIN = 1 << 40  # leaves room for negative indices
OWNER_SHIFT = 30  # a local pointer holds its thread here; code for whole warps leaves that 0
SHARED_ORIGIN = 1 << 23
SHARED_NUMBER_SHIFT = 24
RANK_SHIFT = 41  # a pointer into another block of the cluster holds that block's rank + 1 here
RANK_BITS = 31 << RANK_SHIFT
SHARED_RANK_SHIFT = 18  # and a 32-bit shared address holds it here, above any offset

# Spaces.
GLOBAL, SHARED, LOCAL = range(3)

# Sites that every program has. A site is an instruction that can fault, wait or be observed.
EXITED, STARTING = range(2)

# What a suspended thread waits for. From ARRIVAL on, only its own warp can hold it up.
NOTHING, MEMORY, ALIGNED_BARRIER, BARRIER, CLUSTER, ARRIVAL, EXCHANGE, CONVERGENCE = range(8)
VARIES = -1
BARRIER_COUNT_SHIFT = 4  # a barrier's operand holds its number, then its thread count, then the thread's vote
BARRIER_VOTE_SHIFT = 20
BARRIERS = 16

# How a site touches memory.
WRITES = 1
STRONG = 2  # atomic or volatile
READS = 4
UNCHANGED = 8  # the write leaves what was there
LENIENT = 16  # may read unwritten memory, as CUDA's own headers do on purpose
VOLATILE_UPDATE = 32  # the write of `x += 1`, which `volatile` does not make atomic
IN_STEP = 64  # volatile, as in code that counts on a warp's lanes keeping in step
MAY_RACE = 128  # races are waived on its line

# Findings that a thread survives. Up to NOT_IN_MASK, one replaces an earlier, weaker one of its block that it explains.
NO_FAULT, UNDEFINED, UNWRITTEN, RACE, DIVERGENT_BARRIER, SKIPPED_BARRIER, NOT_IN_MASK = range(7)
SOURCE_NOT_IN_MASK, BAD_WIDTH, DIVISION_BY_ZERO = range(7, 10)
# Faults, which end a thread or its block.
STUCK, AT_SITE = range(10, 12)
# Findings that only the replays of `audits/` make.
UNSET_VALUE, UNSET_MEMORY, NOT_FINITE = range(12, 15)

FINDING_CODES = {
    UNDEFINED: "bad-warp-mask",
    UNWRITTEN: "unwritten-shared",
    RACE: "race",
    DIVERGENT_BARRIER: "divergent-barrier",
    SKIPPED_BARRIER: "divergent-barrier",
    NOT_IN_MASK: "bad-warp-mask",
    SOURCE_NOT_IN_MASK: "bad-warp-mask",
    BAD_WIDTH: "bad-warp-mask",
    DIVISION_BY_ZERO: "division-by-zero",
    UNSET_VALUE: "unset-value",
    UNSET_MEMORY: "unset-memory",
    NOT_FINITE: "not-finite",
}

# A site's flags. Below them, bit `kind` is set if that kind of finding is waived there.
LACKS_A_LINE = 1 << 16
ONLY_READS = 1 << 17
LATER_FIELD = 1 << 18  # it copies part of a struct, and not the first
BLOCK_SCOPED = 1 << 19  # it is atomic only among the threads of one block

# Why `run_blocks` returned.
DONE, WAITING = range(2)

# Requests that native code makes of Python.
PRINT, ALLOCATE, RELEASE, FLUSH_TRACE, PAUSE, ARGUMENTS, CALL_RUNTIME = range(7)


@record
class Allocation(Record):
    start: int  # the pointer to its first byte
    size: int  # 0 once freed
    writable_size: int
    host: int  # its address; for shared and local memory, its offset in the block's or the thread's
    space: int
    number: int
    shadow: int  # see races.py; 0 if it is not watched
    granule_shift: int
    sees_all_writes: int  # it is shared memory that only its own block's code writes, so a read can come too early
    page_stamps: int  # see undo_log.py: where the stamp of a page at address 0 would be; 0 if its pages are not saved
    copy_offset: int  # from a page to its copy
    saved_start: int  # the host addresses that it covers, together with the allocations that it overlaps
    saved_end: int
    run_size: int  # its size if warps may take it run by run, as their code assumed; else 0
    hidden: int  # the address of a count and that many offsets, at which hidden parts start and end in turn; or 0


@record
class Alias(Record):
    start: int
    number: int


@record
class Wait(Record):
    kind: int
    operand: int  # the mask or barrier, if all threads have the same; else VARIES
    words: int  # that each lane offers
    form: int  # the same for the same instruction with the same modifiers
    offers_absence: int  # whether the last word is the value's: see inactive_lanes.py
    loops: int  # a bit for each around it whose rounds are counted
    resume: int  # the address of f(block, first_thread, end_thread, site)


@record
class Tally(Record):
    """What one thread has done since its block began."""

    cluster_arrivals: int
    copies: int  # see pending_copies.py
    finished_copies: int
    groups: int


@record
class Copy(Record):
    first_cell: int
    end_cell: int
    thread: int
    group: int


@record
class Fault(Record):
    """A fault or a finding. What `value` and `other` hold depends on its kind."""

    kind: int
    block: int
    site: int
    calling_site: int  # the block's, at the time
    thread: int
    value: int
    other: int
    other_is_later: int  # in a race: `other` marks a write that came after this read
    use: int  # see taint.py: what the value of a bad read has reached, if anything, and where
    use_site: int
    exponent: int  # see non_finite.py


@record
class LateWrite(Record):
    """See late_writes.py."""

    place: int
    barrier: int
    mark: int
    how: int
    warp_stamp: int  # when the writer's warp had last synchronised
    made_in: int  # the first stamp of the latest run that has made the write
    next: int  # in its bucket


@record
class Scope(Record):
    """See race_filter.py."""

    floor: int
    ordered: int
    now: int
    span: int
    own: int  # the tag of the running warp's first lane
    readers: int  # the distance from a granule's first word to its second
    set_from: int  # shared memory with a lower tag has not been written by this block


@record
class Launch(Record):
    # The first three change while it runs. `run_blocks` takes the record's address for that of `next_block`.
    next_block: int
    end_block: int
    stop: int

    blocks_at_a_time: int
    blocks: int  # that are to run
    sample: Table[int]  # the number of each of them, if they are not all of the grid's
    threads: int
    grid_x: int
    grid_y: int
    grid_z: int
    block_x: int
    block_y: int
    block_z: int
    cluster_x: int
    cluster_y: int
    cluster_z: int
    cluster_size: int
    thread_x: Words
    thread_y: Words
    thread_z: Words
    dynamic_shared: int
    shared_bytes: int
    multiprocessors: int
    grid_workspace: int
    first_clock: int
    parameters: int

    allocations: Table[Allocation]
    origins: Table[Allocation]
    aliases: Table[Alias]  # sorted
    alias_count: int
    textures: int  # see `TextureTable`
    texture_mask: int
    waits: Table[Wait]  # by site
    site_flags: Table[int]
    faults_by_site: Table[int]
    stack_bytes: int
    stack_stride: int
    keeps_count: int  # in `Block.arrivals` and `Block.tallies`
    host: int  # the address of f(request, block, a, b)

    is_muted: int  # so much has been printed that the rest is dropped

    sanitize: int
    keeps_going: int  # whether blocks still start after a finding that threads survive
    warp_by_warp: int  # see scheduler.py
    in_step: int  # whether lanes take turns with no barrier: see codegen/in_step.py
    first_stamp: int
    stamps_per_block: int
    published: Table[int]

    flagged_block: int  # see float_flags.py: 1 more than the index of the first block that raised one; else 0
    repeating_site: int  # one that has stored in global memory what another thread had just stored there; else 0

    gave_up: int  # whether warps met something that only single threads can deal with
    first_tag: int  # this and the next two: see race_filter.py
    spans_per_block: int
    reader_cells: int

    tracks_taint: int  # see taint.py
    site_count: int
    may_rerun: int
    rerun_blocks: int  # not 0 if it must be run again; that run is to finish at least so many blocks
    late_buckets: Table[int]  # see late_writes.py
    late_writes: Table[LateWrite]  # from index 1 on
    late_known: int  # how many there were when this run began
    late_count: int
    late_limit: int

    trace: Table[int]
    trace_length: int
    trace_capacity: int
    trace_first: int
    trace_every: int  # from that block on, one in this many is traced in full; 0 for none
    trace_stores: int  # whether the others' stores to global memory are
    recording: int  # the address of whatever else a replay's recorder keeps


@record
class Block(Record):
    """BlockMemory for one running block, used again by the next."""

    launch: Launch
    running: int
    finished: int  # how many blocks ran to their end here
    index: int  # among the blocks that are to run
    x: int
    y: int
    z: int
    shared: int
    stacks: int
    native_stack_limit: int
    calling_site: int  # the user's latest call into a library function
    calling_thread: int  # of the latest request to Python
    progress: int  # whether anything changed, as far as a waiting thread could tell
    traced: int
    clock: int

    sites: Words  # where each thread waits
    operands: Words
    offered: Words  # [word][thread]
    exchanged: Words  # [word][lane]
    members: int  # the lanes of the latest exchange
    votes: int  # at the latest barrier
    voters: int
    arrivals: Table[int]  # by barrier
    tallies: Table[Tally]  # by thread, then one for the block
    rounds: Words  # [loop][thread]
    copies: Table[Copy]  # [queue][position]

    rows: int  # the registers of warps that wait at a barrier
    scopes: Table[Scope]  # by space
    lane_pointers: Table[int]  # this and the next three: see lane_accesses.py
    lane_hosts: Table[int]
    lane_data: int
    frame: int

    rank: int  # in the cluster
    cluster: Table[int]  # the addresses of the cluster's blocks, by rank; 0 if it works alone

    shadow: int
    first_stamp: int
    barrier_stamp: int
    stamp: int
    unfinished_stamp: int  # its last, which marks what an asynchronous copy has yet to write
    warp_stamps: Table[int]
    lane_stamps: Table[int]  # [thread][lane]
    acquired: int

    labels: Words  # see taint.py: one for each byte from `shared` on, which takes in the stacks
    labelled_bytes: int
    tainted_start: int  # outside this range of them, all labels are 0
    tainted_end: int
    held_back: Table[Fault]  # by label
    labels_made: int
    read_label: int  # one of those of the latest read
    read_labels: Words  # of each of its bytes, unless `read_label` is 0

    found: Allocation  # by the latest `resolve`
    found_offset: int
    found_host: int

    finding: Fault
    fault: Fault
