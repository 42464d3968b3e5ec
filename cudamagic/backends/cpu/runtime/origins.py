"""Builds the graph of what each value was computed from, for `--why`.

Beside each register and each byte of memory lies a label: the number of the node that made its value, or 0 for a value
that came from no array. A node has up to two parents, which are older. A node for an access also has a row.
"""

from cudamagic.backends.cpu.runtime.intrinsics import cast, copy_bytes
from cudamagic.backends.cpu.runtime.native import Record, Table, Words, native, record
from cudamagic.backends.cpu.runtime.records import FIRST_GLOBAL, LOCAL, MAX_THREADS, Allocation, Block
from cudamagic.devices.architectures import WARP_SIZE

UNKNOWN = 1
"""The label of a value whose origin was not kept."""
EVERY_THREAD = -1

NODE_WORDS = 3  # the parents, and the site
MOST_NODES = 12 << 20
MOST_ROWS = 5 << 19
PAGE_BYTES = 256
PAGES = 1 << 16
_DATA_OFFSET = 40


@record
class Row(Record):
    node: int
    thread: int  # in the grid, as if every block had `MAX_THREADS`
    allocation: int
    offset: int
    nbytes: int  # below 0 for a write
    data: int  # its first 8 bytes


@record
class Graph(Record):
    nodes: Words
    node_count: int
    rows: Table[Row]
    row_count: int
    page_numbers: Table[int]  # a hash table: each is 1 more than the number of a page of host memory, or 0
    labels: Words  # [place in `page_numbers`][byte]
    page_count: int
    followed: int  # the thread whose arithmetic is kept, or EVERY_THREAD
    is_alone: int  # whether no other thread can pass it a value
    is_full: int


@native
def overflow(block: Block) -> int:
    graph: Graph = cast(block.launch.recording)
    graph.is_full = 1
    block.launch.stop = 1
    return UNKNOWN


@native
def new_node(block: Block, site: int, one: int, other: int) -> int:
    graph: Graph = cast(block.launch.recording)
    node = graph.node_count
    if node == MOST_NODES:
        return overflow(block)
    graph.node_count += 1
    graph.nodes[NODE_WORDS * node] = one
    graph.nodes[NODE_WORDS * node + 1] = other
    graph.nodes[NODE_WORDS * node + 2] = site
    return node


@native
def combine(block: Block, thread: int, site: int, one: int, other: int) -> int:
    """The label of a value that a line, which has one site, computes from two others."""
    graph: Graph = cast(block.launch.recording)
    if not one or not other or one == other:
        only = one | other
        return only if only <= UNKNOWN or graph.nodes[NODE_WORDS * only + 2] == site else new_node(block, site, only, 0)
    if graph.followed != EVERY_THREAD and graph.followed != thread:
        return UNKNOWN
    return new_node(block, site, one, other)


@native
def combine_lanes(block: Block, thread: int, site: int, labels: Words) -> int:
    label = 0
    for lane in range(WARP_SIZE):
        label = combine(block, thread, site, label, labels[lane])
    return label


@native
def label_place(graph: Graph, host: int) -> int:
    """The index of a byte's label. If its page is not in the table, that is among the zeros where it would go."""
    page = host // PAGE_BYTES + 1
    place = (page * 2654435761 >> 13) % PAGES
    while graph.page_numbers[place] and graph.page_numbers[place] != page:
        place = (place + 1) % PAGES
    return place * PAGE_BYTES + host % PAGE_BYTES


@native
def set_labels(block: Block, host: int, nbytes: int, label: int) -> None:
    graph: Graph = cast(block.launch.recording)
    index = 0
    for byte in range(host, host + nbytes):
        if byte == host or not byte % PAGE_BYTES:
            index = label_place(graph, byte)
            if not graph.page_numbers[index // PAGE_BYTES]:
                if graph.page_count == PAGES - PAGES // 4:
                    overflow(block)
                    return
                graph.page_count += 1
                graph.page_numbers[index // PAGE_BYTES] = byte // PAGE_BYTES + 1
        graph.labels[index] = label
        index += 1


@native
def label_of(block: Block, thread: int, site: int, host: int, nbytes: int) -> int:
    graph: Graph = cast(block.launch.recording)
    index = 0
    label = 0
    latest = 0
    for byte in range(host, host + nbytes):
        index = label_place(graph, byte) if byte == host or not byte % PAGE_BYTES else index + 1
        if graph.labels[index] != latest:
            latest = graph.labels[index]
            label = combine(block, thread, site, label, latest) if label else latest
    return label


@native
def access_node(
    block: Block, thread: int, site: int, allocation: Allocation, offset: int, host: int, nbytes: int, parent: int
) -> int:
    graph: Graph = cast(block.launch.recording)
    if graph.row_count == MOST_ROWS:
        return overflow(block)
    row = graph.rows[graph.row_count]
    graph.row_count += 1
    row.node = new_node(block, site, parent, 0)
    row.thread = (block.x + block.launch.grid_x * (block.y + block.launch.grid_y * block.z)) * MAX_THREADS + thread
    row.allocation = allocation.number
    row.offset = offset
    row.nbytes = nbytes
    size = nbytes if nbytes > 0 else -nbytes
    copy_bytes(cast(row) + _DATA_OFFSET, host, size if size < 8 else 8)
    return row.node


@native
def loaded(block: Block, thread: int, site: int, allocation: Allocation, offset: int, host: int, nbytes: int) -> int:
    """The label of bytes that were read. Those of global memory that have none are an input."""
    graph: Graph = cast(block.launch.recording)
    if graph.is_alone and graph.followed != thread:
        return UNKNOWN
    label = label_of(block, thread, site, host, nbytes)
    if label or allocation.number < FIRST_GLOBAL:
        return label
    return access_node(block, thread, site, allocation, offset, host, nbytes, 0)


@native
def stored(
    block: Block, thread: int, site: int, allocation: Allocation, offset: int, host: int, nbytes: int, label: int
) -> None:
    if allocation.space != LOCAL:
        label = access_node(block, thread, site, allocation, offset, host, -nbytes, label)
    set_labels(block, host, nbytes, label)


@native
def copy_labels(block: Block, destination: int, source: int, nbytes: int) -> None:
    graph: Graph = cast(block.launch.recording)
    for byte in range(nbytes):
        set_labels(block, destination + byte, 1, graph.labels[label_place(graph, source + byte)])


@native
def mark_bytes(graph: Graph, host: int, offsets: Table[int], count: int, marks: Words) -> int:
    """Marks the nodes that made these bytes."""
    for index in range(count):
        marks[graph.labels[label_place(graph, host + offsets[index])]] = 1
    return 0


@native
def mark_parents(graph: Graph, marks: Words) -> int:
    """Marks every node that a marked one was made from."""
    node = graph.node_count - 1
    while node > UNKNOWN:
        if marks[node]:
            marks[graph.nodes[NODE_WORDS * node]] = 1
            marks[graph.nodes[NODE_WORDS * node + 1]] = 1
        node -= 1
    return 0
