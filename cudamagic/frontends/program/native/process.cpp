// Starting the program, and seeing how it ends.
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bridge.h"

namespace {

constexpr int DEPTH = 64;
constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};

// Mirrored by `Crash` in crashes.py.
struct Crash {
    int signal;
    int depth;
    void* address;
    void* being_freed;
    void* frames[DEPTH];
};

Word (*handler)(const Frame*);
int crash_pipe;
pid_t process;
thread_local bool has_called_since_clock;
char signal_stack[1 << 16];
char output_buffer[BUFSIZ];

// A Python thread reads the record, and either ends the process or replies that the access may be tried again.
// If it can do neither, the alarm ends the process.
void on_crash(int signal, siginfo_t* info, void*) {
    int saved_errno = errno;
    unsigned programs_alarm = alarm(30);
    Crash crash = {signal, 0, info->si_addr, being_freed, {}};
    crash.depth = backtrace(crash.frames, DEPTH);
    if (signal != SIGSEGV) fflush_unlocked(stdout);  // a fault that is forgiven may be in the middle of a printf
    char reply;
    if (getpid() == process && write(crash_pipe, &crash, sizeof crash) > 0 &&
        TEMP_FAILURE_RETRY(read(crash_pipe, &reply, 1)) == 1) {
        alarm(programs_alarm);
        errno = saved_errno;
        return;
    }
    ::signal(signal, SIG_DFL);
    raise(signal);
}

void catch_crashes() {
    void* frame;
    backtrace(&frame, 1);  // the first call loads the unwinder, which a signal handler must not do
    stack_t stack = {signal_stack, 0, sizeof signal_stack};
    sigaltstack(&stack, nullptr);
    struct sigaction action = {};
    action.sa_sigaction = on_crash;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (int signal : SIGNALS) sigaction(signal, &action, nullptr);
}

using Entry = int (*)(int, char**, char**);

// See `defer_constructors` in linking.py.
void construct_globals(void* program, int argc, char** argv) {
    constexpr long DEFERRED_INIT_ARRAY = DT_LOOS + DT_INIT_ARRAY;
    link_map* map;
    dlinfo(program, RTLD_DI_LINKMAP, &map);
    Entry* constructors = nullptr;
    size_t count = 0;
    for (auto* entry = map->l_ld; entry->d_tag != DT_NULL; ++entry) {
        if (entry->d_tag == DEFERRED_INIT_ARRAY) constructors = (Entry*)(map->l_addr + entry->d_un.d_ptr);
        if (entry->d_tag == DT_INIT_ARRAYSZ) count = entry->d_un.d_val / sizeof(Entry);
    }
    for (size_t i = 0; constructors && i < count; ++i) constructors[i](argc, argv, environ);
}

// `exit` destroys thread-local objects first, while the real runtime still works.
struct ExitNotice {
    ~ExitNotice() {
        if (getpid() == process) dispatch({"cudamagicExit", nullptr, {}});  // not in a child that the program forked
    }
};

}  // namespace

Word dispatch(const Frame& frame) {
    Frame placed = frame;
    has_called_since_clock = true;
    if (const void* site = take_launch_site()) placed.caller = site;
    return succeeds_as_repeat(placed) ? 0 : handler(&placed);
}

void note_clock_reading(const void* caller) {
    if (!has_called_since_clock || getpid() != process) return;
    has_called_since_clock = false;
    int saved_errno = errno;
    Frame frame = {"cudamagicClock", caller, {0, 0, true}};  // as in time.cuh
    handler(&frame);
    errno = saved_errno;
}

// Returns only if the program cannot be loaded, with the reason.
extern "C" const char* cudamagic_run(const char* path, int argc, char** argv, Word (*on_call)(const Frame*), int pipe) {
    program_invocation_name = program_invocation_short_name = argv[0];
    handler = on_call;
    crash_pipe = pipe;
    process = getpid();
    note_our_descriptors();
    catch_crashes();
    setvbuf(stdout, output_buffer, _IOLBF, sizeof output_buffer);
    void* program = dlopen(path, RTLD_NOW);
    void* main = program ? dlsym(program, "main") : nullptr;
    if (!main) return dlerror();
    thread_local ExitNotice notice;
    construct_globals(program, argc, argv);
    exit(reinterpret_cast<Entry>(main)(argc, argv, environ));
}
