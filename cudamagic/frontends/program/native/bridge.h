// The bridge is the library that a program links in place of the CUDA runtime. It hands every call to Python.
#pragma once

// A runtime call's arguments are integers, pointers and structs of them, which x86-64 and AArch64 both pass as words,
// in registers and then on the stack. So one signature serves for all: the words past a call's last argument are never
// looked at. The longest is an IPC handle, which takes eight words of the stack, after x86-64's six registers.
using Word = unsigned long;
constexpr int WORDS = 14;

// Mirrored by `Frame` in calls.py.
struct Frame {
    const char* name;
    const void* caller;
    Word words[WORDS];
};

using Function = Word (*)(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);

// Makes the same call of one of NVIDIA's functions.
extern "C" Word cudamagic_forward(Function function, const Frame* frame);

// Whether the call needed no Python, and has been made.
bool succeeds_as_repeat(const Frame& frame);

// What this thread is handing to `free`, if anything.
extern thread_local void* volatile being_freed;

// The return address of the `<<<>>>` that this thread is launching; null if it is launching none.
const void* take_launch_site();

// Hands a call to Python.
Word dispatch(const Frame& frame);

// Tells Python that this thread has read a clock, if it has called the runtime since it last did.
void note_clock_reading(const void* caller);

// sharing.cpp: called before the program starts.
void note_our_descriptors();
